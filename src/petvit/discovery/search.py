"""From a folder and its tables to a cohort. Whatever is not in it is in the exclusions."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pandas as pd

from petvit.discovery import adni, bids, loose
from petvit.discovery.found import Found, pair_anatomy
from petvit.discovery.labelling import Labelled, by_column, by_conversion, covariates_of
from petvit.discovery.options import Search
from petvit.discovery.records import Records, Unsettled
from petvit.errors import PetvitError, listing
from petvit.scans.tracers import PROTOCOLS, tracer_in, tracer_named
from petvit.storage.tables import header_key


@dataclass(frozen=True, eq=False)
class Gathered:
    cohort: pd.DataFrame  # its paths are absolute
    exclusions: pd.DataFrame
    notes: list[str]


def gather(folder: Path, search: Search) -> Gathered:
    if not folder.is_dir():
        raise PetvitError(f"{folder} is not a folder")
    folder = Path(os.path.abspath(folder))  # noqa: PTH100, since a link's own name may be the layout
    is_bids = bids.is_bids(folder)
    scans = bids.find_bids(folder) if is_bids else adni.find_adni(folder)
    is_adni, records, label = bool(scans) and not is_bids, Records(), header_key(search.label)
    named = {role: header_key(header) for role, header in search.columns.items()}
    own = bids.bids_tables(folder) if is_bids else []
    for table, subject in own + [(table, "") for table in search.tables]:
        records.add(
            table,
            named=named,
            label=label or "label",
            order=search.dates,
            subject=subject,
            rids=is_adni,
        )
    if absent := [header for header in named.values() if header not in records.headers]:
        raise PetvitError(
            f"no table has a column {absent[0]}; they have: {', '.join(records.headers)}"
        )
    if not is_bids and not is_adni:
        scans = loose.find_loose(folder, records.subjects)
    if not scans:
        endings = Counter(
            Path(name).suffix or "no ending" for *_, names in os.walk(folder) for name in names
        )
        held = ", ".join(f"{n} {ending}" for ending, n in endings.most_common(5)) or "no file"
        raise PetvitError(
            listing(
                f"{folder} holds no scan, only: {held}. Looked for",
                [adni.LAYOUT, bids.LAYOUT, loose.LAYOUT],
            )
        )

    for scan in scans:
        _fill_in(scan, records)
    pair_anatomy(scans)
    tracer, notes = _keep_one_tracer(_usable(scans), search.tracer), []
    if is_adni and (level := adni.keep_one_level(_usable(scans), search.level)) is not None:
        notes.append(f"ADNI processing level: {level}.")
    labelled = _labelled(_usable(scans), records, label, search)
    exclusions = _exclusions(scans, labelled, records)
    if not labelled:
        raise PetvitError(_nothing_left(scans, exclusions, records))
    names = records.names({scan.person for scan in labelled})
    rows = [
        {
            "subject": scan.subject,
            "session": scan.session.strip("_"),
            "pet": scan.path,
            "tracer": tracer,
        }
        | {"label": labelled[scan].get("label"), "t1": scan.t1, "ct": scan.ct}
        | ({"smoothed_mm": scan.smoothed_mm, "site": scan.subject[:3]} if is_adni else {})
        | labelled[scan]
        | {
            name: value
            for name, value in covariates_of(scan, records, names).items()
            if not (is_adni and name == "site")
        }
        for scan in sorted(
            labelled, key=lambda s: (s.subject, s.day or date.max, s.session, s.path)
        )
    ]
    cohort = pd.DataFrame(rows, dtype=object).replace({"": None}).dropna(axis=1, how="all")
    if "session" in cohort:  # two scans of one person may not share a name
        count = cohort.groupby(["subject", "session"], dropna=False).cumcount()
        cohort["session"] = [
            f"{s}_{n + 1}" if s and n else s for s, n in zip(cohort["session"], count, strict=True)
        ]
    return Gathered(cohort, exclusions, notes)


def _usable(scans: list[Found]) -> list[Found]:
    return [scan for scan in scans if scan.kind == "pet" and not scan.problem]


def _fill_in(scan: Found, records: Records) -> None:
    """The date and tracer from the tables, where the scan's own place does not give them."""
    if scan.day is None:
        with suppress(Unsettled):
            own = [
                r.day
                for r in records.of.get(scan.person, ())
                if r.day and r.session and r.session == scan.session.partition("_")[0].casefold()
            ]
            stated = records.value(scan, "scan_date") if scan.kind == "pet" else ""
            scan.day = date.fromisoformat(stated) if stated else min(own, default=None)
    if scan.kind == "pet" and (not scan.tracer or scan.tracer_in_doubt):
        with suppress(Unsettled):
            if name := records.value(scan, "tracer"):
                scan.tracer, scan.tracer_in_doubt = tracer_in(name) or name, False


def _keep_one_tracer(scans: list[Found], given: str) -> str:
    counts = Counter(scan.tracer for scan in scans)
    modelled = [name for name in counts if name in PROTOCOLS]
    if scans and not given and len(modelled) != 1:
        found = ", ".join(
            f"{n} {name or 'of no stated tracer'}" for name, n in counts.most_common()
        )
        raise PetvitError(f"the scans are: {found}; choose with --tracer")
    tracer = tracer_named(given) if given else "".join(modelled)
    for scan in scans:
        # A console's FDG may be any tracer, unless others in the folder were told from it.
        unstated = not scan.tracer or (scan.tracer_in_doubt and tracer not in counts)
        if scan.tracer != tracer and not (unstated and given):
            own = scan.tracer or "not stated by it or by --tracer"
            scan.problem = f"its tracer is {own}, and the cohort's {tracer}"
    return tracer


def _labelled(scans: list[Found], records: Records, label: str, search: Search) -> Labelled:
    label = label or next((name for name in ("label", "diagnosis") if records.has(name)), "")
    if not label:
        return {scan: {} for scan in scans}
    name = "diagnosis" if label in ("diagnosis", "conversion") else "label"
    if not records.has(name):
        advice = "; name it with --column diagnosis=NAME" if name == "diagnosis" else ""
        have = (
            f"the tables have: {', '.join(records.headers)}"
            if records.headers
            else "give one with --table"
        )
        raise PetvitError(
            f"no table has a {name if advice else label} column with values{advice}; {have}"
        )
    if label == "conversion":
        return by_conversion(scans, records, search.rule)
    return by_column(scans, records, name)


def _exclusions(scans: list[Found], labelled: Labelled, records: Records) -> pd.DataFrame:
    used = {path for scan in labelled for path in (scan.path, scan.t1, scan.ct)}
    rows: list[tuple[str, str, Path | None, str]] = [
        (
            scan.subject,
            scan.session.strip("_"),
            scan.path,
            scan.problem or "it belongs to no PET of the cohort",
        )
        for scan in scans
        if scan not in labelled and scan.path not in used
    ]
    scanned = {scan.person for scan in scans}
    rows += [
        (subject, "", None, "no scan of this person was found")
        for person, subject in records.subjects.items()
        if person not in scanned
    ]
    rows += [("", "", None, f"a row has no subject ({where})") for where in records.nameless]
    table = pd.DataFrame(rows, columns=["subject", "session", "path", "reason"], dtype=object)
    return table.sort_values(["subject", "session"], kind="stable", ignore_index=True)


def reason_counts(exclusions: pd.DataFrame) -> list[str]:
    """The commonest first, without the rows that some name."""
    counts = Counter(reason.partition(" (")[0] for reason in exclusions["reason"])
    return [f"{count}: {reason}" for reason, count in counts.most_common()]


def _nothing_left(scans: list[Found], exclusions: pd.DataFrame, records: Records) -> str:
    message = listing("no scan is left for the cohort", reason_counts(exclusions))
    if records.subjects and not any(scan.person in records.of for scan in scans):
        found = ", ".join(scan.subject or "/".join(scan.path.parts[-2:]) for scan in scans[:3])
        wanted = ", ".join(list(records.subjects.values())[:3])
        message += f"\nScans such as {found} were searched for whole identifiers such as {wanted}."
    return message
