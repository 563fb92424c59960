"""ADNI's processing levels, of which a cohort has one."""

from collections import Counter

from petvit.discovery.found import FoundScan
from petvit.discovery.kinds import has_several_frames

_RAW, _DYNAMIC, _AVERAGED = 0, 1, 2


def keep_one_level(scans: list[FoundScan], level: int | None) -> list[str]:
    """Keep one usable PET a session, at the given level or that with most sessions.

    Returns the notes that say so.
    """
    copies = {(scan.level, scan.person, scan.session) for scan in scans}
    sessions = Counter(own for own, *_ in copies)
    if level is None:
        level = max(sessions, key=lambda own: (sessions[own], own), default=None)
    kept: dict[tuple[str, str], FoundScan] = {}
    for scan in sorted(scans, key=lambda s: (s.smoothed_mm, s.path)):
        visit = scan.person, scan.session
        # ADNI has nothing to co-register or average in a single frame, and issues no such copy.
        stands_in = (
            (level, scan.level) == (_AVERAGED, _RAW)
            and not {(_AVERAGED, *visit), (_DYNAMIC, *visit)} & copies
            and not has_several_frames(scan.path)
        )
        if scan.level != level and not stands_in:
            scan.problem = f"it is at processing level {scan.level}, and the cohort at {level}"
        elif kept.setdefault(visit, scan) is not scan:
            scan.problem = "another image of the same day is used"
    notes = [f"ADNI processing level: {level}."] if scans else []
    if originals := sum(scan.level != level for scan in kept.values()):
        notes.append(f"Single-frame originals that stand in for an averaged copy: {originals}.")
    return notes
