"""A scan that was found on disk, and what its place and name say of it."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from petvit.cohorts.people import is_global, person_of

NEAR_DAYS = 90
"""A visit or a T1 belongs to a scan if it is at most this far from it."""


@dataclass(eq=False)
class Found:
    path: Path
    subject: str
    kind: str = "pet"  # or "t1", "ct", or "other"
    session: str = ""
    day: date | None = None
    tracer: str = ""
    tracer_in_doubt: bool = False  # consoles often save FDG for any fluorine tracer
    level: int | None = None  # ADNI's
    smoothed_mm: float = 0
    is_repeat: bool = False  # of two T1s of one day, the first is preferred
    t1: Path | None = None
    ct: Path | None = None
    problem: str = ""  # why it is left out
    person: str = ""  # the key that tables are searched by; by default, that of the subject

    def __post_init__(self) -> None:
        self.person = self.person or key_of_person(self.subject)


def key_of_person(subject: str, is_rid: bool = False) -> str:
    """Some ADNI tables hold only the RID, so that alone stands for an ADNI identifier."""
    person = person_of(subject)
    if is_global(person) or (is_rid and person.isdecimal()):
        return f"rid\n{int(person.split()[-1])}"
    return person


def adni_site(subject: str) -> str:
    """The site that an ADNI identifier starts with; empty for any other."""
    person = person_of(subject)
    return person.split()[-2] if is_global(person) else ""


def pair_anatomy(scans: list[Found]) -> None:
    """Give each PET its person's nearest T1 and CT, by session or else by date."""
    others = defaultdict(list)
    for scan in sorted(scans, key=lambda s: (s.is_repeat, s.path)):
        if scan.kind in ("t1", "ct") and not scan.problem:
            others[scan.person, scan.kind].append(scan)
    for scan in scans:
        if scan.kind == "pet":
            scan.t1 = scan.t1 or _nearest(scan, others[scan.person, "t1"])
            scan.ct = scan.ct or _nearest(scan, others[scan.person, "ct"])


def _nearest(pet: Found, others: list[Found]) -> Path | None:
    if pet.day and (dated := [(abs(o.day - pet.day).days, o) for o in others if o.day]):
        days, best = min(dated, key=lambda pair: pair[0])
        return best.path if days <= NEAR_DAYS else None
    same = [other for other in others if other.session == pet.session.partition("_")[0]]
    only_one_visit = len({(other.session, other.day) for other in others}) == 1
    return (same or others)[0].path if same or only_one_visit else None
