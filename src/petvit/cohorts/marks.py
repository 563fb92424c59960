"""What the words under a cohort's `exclude` and `split` columns mean."""

import re

from petvit.cohorts.cohort import EXCLUDED, Cohort, Entry, included
from petvit.errors import PetvitError, listing

# With the words that spreadsheets in other languages save for true and false.
YES = ("true", "t", "yes", "y", "1", "1.0", "1,0", "x", "wahr", "vrai", "verdadero", "vero", "waar")
_NO = "false f no n 0 falsch faux falso onwaar nein non nee nej nei nie não 否 いいえ 아니오"
_APPROVAL = (
    "ok okay keep kept include included pass passed good fine accept accepted approved usable "
    "use used valid retain retained eligible clean"
)
_NOTHING = "none nil nothing"
_KEEPS = re.compile(
    r"(qc |quality )?(" + "|".join(f"{_NO} {_APPROVAL} {_NOTHING}".split()) + r")( qc)?"
    r"|0 0+|(not|do not|don t|dont) (excluded?|applicable)"
    r"|no (exclusions?|issues?|problems?|reasons?|concerns?)"
)
_NEGATION = ("not", "no", "non", "never", "t", "dont", "cannot")

_ROLES = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "val", "valid", "validate", "dev"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
)


def exclusion(mark: str) -> str:
    """Why a cell of the `exclude` column leaves its scan out; empty if it keeps the scan.

    Any text is a reason, unless it could as well be approval with a remark.
    """
    text = mark.casefold()
    words = re.findall(r"[^\W_]+", text)
    if text in YES:
        return EXCLUDED
    if not text.strip("-–—. ") or _KEEPS.fullmatch(" ".join(words)):
        return ""
    decided = words[:1] in (["yes"], ["exclude"], ["excluded"], ["fail"], ["failed"])
    approves = set(words) & {*_APPROVAL.split()} and not set(words) & {*_NEGATION}
    if not decided and (approves or re.match(r"(no|none|false)\s*[-–,:;(]", text)):
        raise PetvitError(
            f"exclude is {mark!r}, which could keep the scan or drop it; write no, or begin the "
            "reason with 'yes:'"
        )
    return f"{EXCLUDED}: {mark}"


def has_split(cohort: Cohort) -> bool:
    """Whether the user has said who is to be trained on and who tested."""
    return any(entry.columns.get("split") for entry in cohort)


def split_roles(cohort: Cohort) -> list[str]:
    """`train`, `validation` or `test` for each scan, by the `split` column."""
    cells = [entry.columns.get("split", "") for entry in cohort]
    odd = [
        f"{entry.name}: {cell!r}"
        for entry, cell in zip(cohort, cells, strict=True)
        if cell.casefold() not in _ROLES
    ]
    if odd:
        heading = (
            "the split column must say train, validation or test for every scan (if it means "
            "something else, rename it)"
        )
        raise PetvitError(listing(heading, odd))
    return [_ROLES[cell.casefold()] for cell in cells]


def without_test_people(cohort: Cohort) -> tuple[list[Entry], list[str]]:
    """The scans that may be trained on, and a note on any that the `split` column holds back."""
    scans = included(cohort)
    roles = split_roles(scans) if has_split(scans) else ["train"] * len(scans)
    tested = {entry.person for entry, role in zip(scans, roles, strict=True) if role == "test"}
    kept = [entry for entry in cohort if entry.person not in tested]
    if not included(kept):
        raise PetvitError("the split column marks everyone as test, so no one can be trained on")
    note = f"The split column marks {len(tested)} people as test, so they were left out."
    return kept, [note] if tested else []
