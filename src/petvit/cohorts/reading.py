"""Read a cohort table or bare scans, and report every problem in them at once."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from nibabel.spatialimages import SpatialImage

from petvit.cohorts.cohort import Cohort, Entry
from petvit.cohorts.labels import commonest_spellings, label_key
from petvit.errors import PetvitError, listing
from petvit.scans.reading import Source, recorded_tracer, stem
from petvit.scans.tracers import tracer_named
from petvit.storage.tables import read_table

Table: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Scans: TypeAlias = Table | SpatialImage | Sequence[str | os.PathLike[str] | SpatialImage]

_TABLES = (".tsv", ".csv", ".txt", ".xlsx")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-")


def read_cohort(
    scans: Scans, tracer: str | None = None, *, labelled: bool = False, fallback_tracer: str = ""
) -> Cohort:
    """Check every row. `fallback_tracer` serves scans whose tracer nothing states."""
    tracer = tracer_named(tracer) if tracer else ""
    name, rows = _rows(scans, labelled)
    entries: dict[str, Entry] = {}
    problems = []
    for where, pet, cells in rows:
        try:
            entries[where] = _entry(pet, cells, tracer, fallback_tracer, labelled)
        except PetvitError as error:
            problems.append(f"{where}: {error}")
    spellings = commonest_spellings(entry.label for entry in entries.values())
    entries = {at: replace(e, label=spellings[label_key(e.label)]) for at, e in entries.items()}
    cohort, conflicts = _without_repeats(entries)
    if problems or conflicts:
        raise PetvitError(listing(f"cannot use {name}", problems + conflicts))
    if not cohort:
        raise PetvitError(f"no scans are listed in {name}")
    return _with_sessions(cohort)


def single_tracer(cohort: Cohort) -> str:
    """The tracer of a study."""
    counts = Counter(entry.tracer for entry in cohort)
    if len(counts) > 1:
        first = {entry.tracer: entry.name for entry in reversed(cohort)}
        found = [
            f"{tracer}: {n} of the scans, first {first[tracer]}" for tracer, n in counts.items()
        ]
        raise PetvitError(listing("a study has one tracer, but this one has a mix", found))
    return cohort[0].tracer


def _rows(
    scans: Scans, labelled: bool
) -> tuple[str, list[tuple[str, Source | None, dict[str, str]]]]:
    """A name for the input, and for each scan where it stands, its image and its cells."""
    if isinstance(scans, pd.DataFrame):
        return "the table", _table_rows(scans, labelled)
    items = [scans] if isinstance(scans, str | os.PathLike | SpatialImage) else list(scans)
    sources = [
        item if isinstance(item, SpatialImage) else Path(item).expanduser() for item in items
    ]
    tables = [s for s in sources if isinstance(s, Path) and s.suffix.casefold() in _TABLES]
    if tables and len(sources) == 1:
        return str(tables[0]), _table_rows(tables[0], labelled)
    if tables:
        raise PetvitError(f"{tables[0]} is a table; give either one cohort table or scans")
    if labelled:
        raise PetvitError(
            f"give a table ({', '.join(_TABLES)}) with the columns subject, pet, tracer and label"
        )
    return "the scans", [
        (f"scan {n}", s, {"subject": stem(s) if isinstance(s, Path) else f"scan-{n}"})
        for n, s in enumerate(sources, start=1)
    ]


def _table_rows(
    source: Path | pd.DataFrame, labelled: bool
) -> list[tuple[str, Source | None, dict[str, str]]]:
    images: dict[str, SpatialImage] = {}

    def set_aside(cell: object) -> object:
        """An image in a cell cannot be read as text, so a token stands in for it."""
        if isinstance(cell, SpatialImage):
            images[f"<image {id(cell)}>"] = cell
            return f"<image {id(cell)}>"
        return cell

    folder = source.parent if isinstance(source, Path) else Path()
    if isinstance(source, pd.DataFrame):
        source = source.map(set_aside)
    table = read_table(source, ["subject", "pet", *["label"] * labelled])
    rows: list[tuple[str, Source | None, dict[str, str]]] = []
    for number, cells in table.to_dict("index").items():
        path = folder / Path(cells["pet"].replace("\\", "/")).expanduser() if cells["pet"] else None
        rows.append((f"row {number}", images.get(cells["pet"], path), cells))
    return rows


def _entry(
    pet: Source | None, cells: dict[str, str], tracer: str, fallback_tracer: str, labelled: bool
) -> Entry:
    def cell(column: str) -> str:
        text = cells.get(column, "")
        return "" if text.casefold() in _MISSING else text

    label = cells["label"] if cells.get("label") == "-" else cell("label")
    needed = {"subject": cells["subject"], "pet": pet is not None, "label": label or not labelled}
    if empty := [column for column, given in needed.items() if not given]:
        raise PetvitError(f"no {' and no '.join(empty)} is given")
    assert pet is not None
    if isinstance(pet, Path):
        if not os.access(pet, os.R_OK):
            raise PetvitError(f"{pet} does not exist or cannot be read")
        pet = pet.absolute()

    recorded = recorded_tracer(pet) if isinstance(pet, Path) else None
    claims = {"the table": cell("tracer"), "--tracer": tracer, "its name or sidecar": recorded}
    tracers = {source: tracer_named(text) for source, text in claims.items() if text}
    if len(set(tracers.values())) > 1:
        raise PetvitError(
            "the tracer is " + " but ".join(f"{t} by {s}" for s, t in tracers.items())
        )
    if not tracers and not fallback_tracer:
        raise PetvitError("no tracer is given; add a tracer column or give --tracer")

    millimetres = (cell("smoothed_mm") or "0").replace(",", ".").removesuffix("mm").strip()
    smoothed = pd.to_numeric(millimetres, errors="coerce")
    if not 0 <= smoothed <= 30:
        raise PetvitError(f"smoothed_mm is {cell('smoothed_mm')!r}; give 0 to 30 millimetres")
    space = cell("space").casefold() or "native"
    if not re.fullmatch(r"native|mni|mni152\w*", space):
        raise PetvitError(f"space is {cell('space')!r}; give native or MNI")
    return Entry(
        subject=cells["subject"],
        session=cell("session"),
        pet=pet,
        tracer=next(iter(tracers.values()), fallback_tracer),
        label=label,
        smoothed_mm=float(smoothed),
        in_mni=space != "native",
        simulated=cell("simulated").casefold() in ("true", "yes", "1"),
    )


def _without_repeats(entries: dict[str, Entry]) -> tuple[list[Entry], list[str]]:
    """Drop rows that only repeat another, and name those that contradict one."""
    first: dict[tuple[str, object], tuple[str, Entry]] = {}
    conflicts = []
    for where, entry in entries.items():
        there, other = first.setdefault((entry.person, entry.session or entry.pet), (where, entry))
        if differing := [
            column
            for column in ("pet", "tracer", "label", "smoothed_mm", "in_mni")
            if getattr(entry, column) != getattr(other, column)
        ]:
            columns = " and ".join(differing).replace("in_mni", "space")
            conflicts.append(f"{where}: {entry.name} is also in {there}, with another {columns}")
    return [entry for _, entry in first.values()], conflicts


def _with_sessions(cohort: list[Entry]) -> list[Entry]:
    """Number the unnamed sessions of people with several scans, in the order given."""
    scans = Counter(entry.person for entry in cohort)
    taken = {(entry.person, entry.session) for entry in cohort}
    numbered = []
    for entry in cohort:
        if not entry.session and scans[entry.person] > 1:
            numbers = map(str, range(1, scans[entry.person] + 1))
            entry = replace(
                entry, session=next(n for n in numbers if (entry.person, n) not in taken)
            )
            taken.add((entry.person, entry.session))
        numbered.append(entry)
    return numbered
