"""Any folder of images and DICOM folders."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path

from petvit.cohorts.people import table_key
from petvit.discovery.found import FoundScan
from petvit.discovery.kinds import T1_NAME, name_words, problem_in, problem_of_dicom
from petvit.discovery.names import day_in, may_be_name, person_in, session_in, subject_in
from petvit.errors import ScanError
from petvit.scans.damage import readable
from petvit.scans.dicom.glance import SeriesSummary, glance
from petvit.scans.formats import is_image_file, locate, stem, walk
from petvit.scans.frame_files import frame_order
from petvit.scans.identity import recorded_tracer
from petvit.scans.sidecar import name_parts
from petvit.tracers import CONSOLE_DEFAULT, tracer_in

LAYOUT = "NIfTI, Analyze or ECAT files and DICOM folders that are named after a subject"
_KINDS = {"PET": "pet", "MRI": "t1", "CT": "ct"}  # a folder counts as the first that it holds
_UNNAMED = "no subject of the tables is in its path"


def find_loose(folder: Path, subjects: Mapping[str, str]) -> list[FoundScan]:
    """List the images and DICOM visits in a folder of any layout.

    `subjects` has the tables' spelling of each person, by `table_key`. If it is empty, subjects are
    taken from the paths.
    """
    scans = []
    visits: dict[tuple[str, date | None], dict[Path, list[SeriesSummary]]] = defaultdict(dict)
    for parent, _, names in walk(folder):
        files = [Path(parent, name) for name in names]
        images = {stem(file): file for file in files if is_image_file(file)}
        found = [_image(file, folder, subjects) for file in images.values()]
        scans += _with_frames_joined(found, folder, has_tables=bool(subjects))
        if seen := glance([file for file in files if stem(file) not in images]):
            match = person_in(Path(parent).relative_to(folder).parts, subjects)
            keys = [(match[0] if match else table_key(s.patient), s.day) for s in seen]
            for visit, own in zip(keys, seen, strict=True):
                # Where visits share a folder, a file stands for its series.
                path = own.file if len(set(keys)) > 1 else Path(parent)
                visits[visit].setdefault(path, []).append(own)
    if not subjects:
        subjects = _numbered([person for person, _ in visits], scans)
    holders = defaultdict(set)  # the visits below each folder
    for visit, series in visits.items():
        for path in series:
            for above in (path, *path.parents):
                holders[above].add(visit)
    for (person, _), series in visits.items():
        whole = Path(os.path.commonpath(series))
        if len(holders[whole]) == 1:  # otherwise another visit's series lie beside its own
            series = {whole: [each for seen in series.values() for each in seen]}
        for path, seen in series.items():
            scans.append(_visit(path, seen, subjects.get(person, ""), folder))
            scans[-1].person = person
    return scans


def _with_frames_joined(images: list[FoundScan], folder: Path, has_tables: bool) -> list[FoundScan]:
    """One folder's images or, if its PETs are the frames of one scan, the folder as that scan."""
    pets = [scan for scan in images if scan.kind == "pet" and not scan.problem]
    names = [stem(scan.path) for scan in pets]
    if len(pets) < 2 or not (order := frame_order(names)):
        return images
    first, parent = pets[0], pets[0].path.parent
    if has_tables:
        is_one_persons = len({scan.person for scan in pets}) == 1
    else:  # `pet1`, `pet2` and `pet3` may as well be three people
        is_one_persons = "frame" in names[0].casefold()
    if not is_one_persons:
        return images
    if problem := _why_not_one_scan(parent, [names[at] for at in order]):
        for scan in pets:
            scan.problem = problem
        return images
    if not has_tables:
        subject = subject_in(parent.relative_to(folder).parts) or "scan-1"
        first = replace(first, subject=subject, person="")
    return [replace(first, path=parent)]


def _why_not_one_scan(folder: Path, names: list[str]) -> str:
    """Why a folder of images with these `names`, in order, cannot be read as a scan's frames."""
    say_frame = bool(frame_order(names[:2]))  # two names count as frames only if they say so
    were_split = re.search(r"(\D0+|_00001)$", names[0])  # FSL and SPM number frames so
    if not (say_frame or were_split):
        return (
            "its folder's numbered images may be frames or visits; name them frame1, frame2 or "
            "visit1, visit2 and so on"
        )
    try:
        with readable():
            locate(folder)
    except ScanError as error:
        return str(error)
    return ""


def _numbered(patients: list[str], images: list[FoundScan]) -> dict[str, str]:
    """Give DICOM `patients`, and folders that may bear a name, subjects such as `person-1`."""
    of_folders = [scan for scan in images if scan.subject != stem(scan.path) or scan.path.is_dir()]
    named = [scan for scan in of_folders if may_be_name(scan.subject)]
    people = dict.fromkeys([*patients, *(scan.person for scan in named)])
    numbers = {person: f"person-{number}" for number, person in enumerate(people, 1)}
    for scan in named:
        scan.subject = numbers[scan.person]
    return numbers


def _image(path: Path, folder: Path, subjects: Mapping[str, str]) -> FoundScan:
    parts = [*path.relative_to(folder).parts[:-1], stem(path)]
    match = person_in(parts, subjects)
    # `own` holds the parts of the path that may describe the image, and not only its subject.
    if match:
        person, place = match
        subject, own = subjects[person], parts[place:]
    elif subjects:
        person, subject, own = "", "", parts[-1:]
    else:
        person, subject = "", subject_in(parts)
        own = parts[min(subject.count("/") + 1, len(parts) - 1) :]
    kind = next(filter(None, map(_kind, reversed(own))), "pet")
    is_described = name_parts(path.name)[0] or path.with_name(f"{parts[-1]}.json").exists()
    recorded = recorded_tracer(path) if is_described else ""  # which opens the image
    scan = FoundScan(path, subject, kind, session_in(parts), day_in(parts), person=person)
    scan.tracer = tracer_in(recorded) or recorded or tracer_in("/".join(parts))
    scan.is_repeat = "repeat" in name_words("/".join(own))
    scan.problem = problem_in("/".join(own)) or ("" if subject else _UNNAMED)
    if kind == "other":
        scan.problem = "its name says both T1 and a tracer; put PET in it if it is one"
    return scan


def _kind(name: str) -> str:
    """What a file's or folder's name says that it holds; may be empty."""
    words = re.findall(r"[a-z]+", name.casefold())
    if "pet" in words:
        return "pet"
    if T1_NAME.search(name):  # beside a tracer, T1 may be the first time point
        return "other" if tracer_in(name) else "t1"
    if "ct" in words:
        return "ct"
    return "pet" if tracer_in(name) else ""


def _visit(path: Path, series: list[SeriesSummary], subject: str, folder: Path) -> FoundScan:
    """A DICOM folder as one scan. Preprocessing later picks its PET, CT and T1 series."""
    kinds = {each.modality for each in series}
    kind = next((kind for modality, kind in _KINDS.items() if modality in kinds), "other")
    scan = FoundScan(path, subject, kind, session_in(path.relative_to(folder).parts), series[0].day)
    scan.t1, scan.ct = (path if modality in kinds else None for modality in ("MRI", "CT"))
    pets = [each for each in series if each.modality == "PET"]
    tracers = {each.tracer for each in pets}
    scan.tracer = max(tracers - {"", CONSOLE_DEFAULT} or tracers, default="")
    scan.tracer_in_doubt = scan.tracer == CONSOLE_DEFAULT
    if not subject:
        scan.problem = _UNNAMED + " or its DICOM headers"
    else:
        scan.problem = problem_of_dicom(path, pets, scan.tracer)
    return scan
