"""Read a cohort table or bare scans, and report every problem in them at once."""

from collections import Counter, defaultdict
from dataclasses import replace

from petvit.cohorts.cohort import MAX_SCANS, Cohort, Entry, included
from petvit.cohorts.entries import Given, entry_of
from petvit.cohorts.labels import commonest_spellings, label_key
from petvit.cohorts.people import person_of
from petvit.cohorts.rows import Images, Row, Scans, read_rows
from petvit.errors import PetvitError, listing
from petvit.scans.sides import orientation_named
from petvit.tracers import tracer_named


def read_cohort(
    scans: Scans,
    tracer: str | None = None,
    *,
    labelled: bool = False,
    fallback_tracer: str = "",
    t1: Images | None = None,
    ct: Images | None = None,
    orientation: str | None = None,
    folds: int = 0,
) -> Cohort:
    """Check every row. `fallback_tracer` serves scans whose tracer nothing states.

    If anything is wrong, a class that is too small for the `folds` is reported with it.
    """
    given = Given(
        tracer_named(tracer) if tracer else "",
        fallback_tracer,
        orientation_named(orientation or ""),
        labelled,
    )
    name, rows = read_rows(scans, labelled, {"t1": t1, "ct": ct})
    if len(rows) > MAX_SCANS:
        raise PetvitError(f"{name} lists {len(rows):,} scans, past the limit of {MAX_SCANS:,}")
    entries: dict[str, Entry] = {}
    problems = []
    for row in rows:
        try:
            entries[row.where] = entry_of(row, given)
        except PetvitError as error:
            problems.append(f"{row.where}: {error}")
    spellings = commonest_spellings(entry.label for entry in entries.values())
    entries = {at: replace(e, label=spellings[label_key(e.label)]) for at, e in entries.items()}
    cohort, conflicts = _without_repeats(entries)
    if problems or conflicts:
        raise PetvitError(listing(f"cannot use {name}", problems + conflicts + _small(rows, folds)))
    if not included(cohort):
        raise PetvitError(
            f"{'all scans are excluded' if cohort else 'no scans are listed'} in {name}"
        )
    return _with_sessions(cohort)


def single_tracer(cohort: Cohort) -> str:
    """The tracer of a study."""
    cohort = included(cohort)
    counts = Counter(entry.tracer for entry in cohort)
    if len(counts) > 1:
        first = {entry.tracer: entry.name for entry in reversed(cohort)}
        found = [
            f"{tracer}: {n} of the scans, first {first[tracer]}" for tracer, n in counts.items()
        ]
        raise PetvitError(listing("a study has one tracer, but this one has a mix", found))
    return cohort[0].tracer


def _small(rows: list[Row], folds: int) -> list[str]:
    classes = defaultdict(list)
    for row in rows:
        classes[label_key(row.cell("label"))].append(row)
    sizes = {
        key: len({person_of(row.cells["subject"]) for row in own}) for key, own in classes.items()
    }
    return [
        f"{', '.join(row.where for row in own[:8])}: {own[0].cell('label')} has {sizes[key]} of "
        f"the {folds} people that {folds} folds need"
        for key, own in classes.items()
        if key and sizes[key] < folds
    ]


def _without_repeats(entries: dict[str, Entry]) -> tuple[list[Entry], list[str]]:
    """Drop rows that only repeat another, and name those that contradict one."""
    first: dict[tuple[object, ...], tuple[str, Entry]] = {}
    conflicts = []
    for where, entry in entries.items():
        key = entry.person, entry.session or entry.pet
        there, other = first.setdefault(key, (where, entry))
        if differing := [
            column
            for column in (
                "pet",
                "t1",
                "ct",
                "tracer",
                "label",
                "smoothed_mm",
                "in_mni",
                "orientation",
                "excluded",
            )
            if getattr(entry, column) != getattr(other, column)
        ]:
            columns = (
                " and ".join(differing).replace("in_mni", "space").replace("excluded", "exclude")
            )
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
