"""An ADNI download: `<PTID>/<description>/<date and time>/<image number>`, at any depth."""

import os
import re
from collections import Counter
from datetime import date
from pathlib import Path

from petvit.discovery.found import T1_NAME, Found
from petvit.scans.formats import walk
from petvit.scans.tracers import tracer_in

LAYOUT = "ADNI's <PTID>/<description>/<date>/<image> folders"
_LEAF = re.compile(r"(?:^|/)(\d{3}_S_\d{4,5})/([^/]+)/(\d{4}-\d\d-\d\d)[^/]*/[IS]\d+$")
# In a description with its spaces and punctuation gone.
_LEVELS = {
    4: r"coregavgstdimgandvoxsizuniform",
    3: r"coregavgstandardizedimageandvoxelsize",
    2: r"coregisteredaveraged",
    1: r"coregistereddynamic",
}


def find_adni(folder: Path) -> list[Found]:
    """No file is opened."""
    scans = []
    for parent, folders, files in walk(folder):
        if match := _LEAF.search(parent.replace(os.sep, "/")):
            folders.clear()
            subject, description, day = match.groups()
            scan = Found(Path(parent), subject, session=day)
            try:
                scan.day = date.fromisoformat(day)
            except ValueError:
                scan.problem = "its folder's date is not valid"
            _describe(scan, description)
            scan.problem = scan.problem or ("" if files else "its folder is empty")
            scans.append(scan)
    return scans


def _describe(scan: Found, description: str) -> None:
    letters = re.sub(r"[^a-z0-9]", "", description.casefold())
    scan.tracer = tracer_in(description)
    for level, words in _LEVELS.items():
        if (at := letters.find(words)) >= 0:
            scan.level, scan.tracer = level, scan.tracer or letters[:at] or "fdg"
            scan.smoothed_mm = (6 if "6mm" in letters else 8) * (level == 4)
            break
    else:
        raw = re.fullmatch(r"adnibrainpetraw(.*)", letters)
        if T1_NAME.search(description) and not scan.tracer:
            scan.kind = "t1"
        elif (
            raw
            or (scan.tracer and "coreg" not in letters)
            or "pet" in re.findall("[a-z]+", description.casefold())
        ):
            scan.level, scan.tracer = 0, scan.tracer or ((raw[1] or "fdg") if raw else "")
        else:
            scan.kind, scan.problem = "other", "its description is not that of a PET or a T1"
    if "early" in letters:
        scan.problem = "it is early-phase PET"


def keep_one_level(scans: list[Found], level: int | None) -> int | None:
    """Of usable PET, keep one scan a day at one level: the given one, or that with most days."""
    days = Counter(own for own, *_ in {(s.level, s.person, s.day) for s in scans})
    if level is None:
        level = max(days, key=lambda own: (days[own], own), default=None)
    kept = set()
    for scan in sorted(scans, key=lambda s: (s.smoothed_mm, s.path)):
        if scan.level != level:
            scan.problem = f"it is at processing level {scan.level}, and the cohort at {level}"
        elif (scan.person, scan.day) in kept:
            scan.problem = "another image of the same day is used"
        else:
            kept.add((scan.person, scan.day))
    return level
