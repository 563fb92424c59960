"""Any folder of images and DICOM folders."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path

from petvit.discovery.found import Found, key_of_person
from petvit.discovery.kinds import T1_NAME, problem_in, problem_of_dicom, words_of
from petvit.discovery.names import day_in, may_be_name, person_in, session_in, subject_in
from petvit.errors import ScanError
from petvit.scans.damage import readable
from petvit.scans.dicom.glance import Glance, glance
from petvit.scans.formats import is_image_file, locate, stem, walk
from petvit.scans.frame_files import frame_order
from petvit.scans.identity import recorded_tracer
from petvit.scans.sidecar import name_parts
from petvit.tracers import CONSOLE_DEFAULT, tracer_in

LAYOUT = "NIfTI, Analyze or ECAT files and DICOM folders that are named after a subject"
_UNNAMED = "no subject of the tables is in its path"


def find_loose(folder: Path, subjects: Mapping[str, str]) -> list[Found]:
    """`subjects` has each person's identifier as the tables spell it. Without any, names serve."""
    scans = []
    visits: dict[tuple[str, date | None], dict[Path, list[Glance]]] = defaultdict(dict)
    for parent, _, names in walk(folder):
        files = [Path(parent, name) for name in names]
        images = {stem(file): file for file in files if is_image_file(file)}
        found = [_image(file, folder, subjects) for file in images.values()]
        scans += _with_frames_joined(found, folder, has_tables=bool(subjects))
        if seen := glance([file for file in files if stem(file) not in images]):
            match = person_in(Path(parent).relative_to(folder).parts, subjects)
            keys = [(match[0] if match else key_of_person(s.patient), s.day) for s in seen]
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


def _with_frames_joined(images: list[Found], folder: Path, has_tables: bool) -> list[Found]:
    """One folder's images. If its PETs are a scan's numbered frames, the folder stands for them."""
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
    say_frame = bool(frame_order(names[:2]))  # two pass only if their names say what they are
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


def _numbered(patients: list[str], images: list[Found]) -> dict[str, str]:
    """Neutral subjects for the `patients` of DICOM headers, and for folders that may bear names."""
    of_folders = [scan for scan in images if scan.subject != stem(scan.path) or scan.path.is_dir()]
    named = [scan for scan in of_folders if may_be_name(scan.subject)]
    people = dict.fromkeys([*patients, *(scan.person for scan in named)])
    numbers = {person: f"person-{number}" for number, person in enumerate(people, 1)}
    for scan in named:
        scan.subject = numbers[scan.person]
    return numbers


def _image(path: Path, folder: Path, subjects: Mapping[str, str]) -> Found:
    parts = [*path.relative_to(folder).parts[:-1], stem(path)]
    match = person_in(parts, subjects)
    subject = subjects[match[0]] if match else "" if subjects else subject_in(parts)
    after_subject = min(subject.count("/") + 1, len(parts) - 1) if subject else -1
    own = parts[match[1] if match else after_subject :]
    kind = next(filter(None, map(_kind, reversed(own))), "pet")
    person = match[0] if match else ""
    is_described = name_parts(path.name)[0] or path.with_name(f"{parts[-1]}.json").exists()
    recorded = recorded_tracer(path) if is_described else ""  # which opens the image
    scan = Found(path, subject, kind, session_in(parts), day_in(parts), person=person)
    scan.tracer = tracer_in(recorded) or recorded or tracer_in("/".join(parts))
    scan.is_repeat = "repeat" in words_of("/".join(own))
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


def _visit(path: Path, series: list[Glance], subject: str, folder: Path) -> Found:
    """The folder as a whole stands for its PET, CT and T1, which preprocessing picks from it."""
    kinds = {each.modality for each in series}
    kind = (
        "pet" if "PET" in kinds else "t1" if "MRI" in kinds else "ct" if "CT" in kinds else "other"
    )
    scan = Found(path, subject, kind, session_in(path.relative_to(folder).parts), series[0].day)
    scan.t1, scan.ct = (path if modality in kinds else None for modality in ("MRI", "CT"))
    pets = [each for each in series if each.modality == "PET"]
    scan.tracer = max(
        (each.tracer for each in pets),
        key=lambda t: (t not in ("", CONSOLE_DEFAULT), t),
        default="",
    )
    scan.tracer_in_doubt = scan.tracer == CONSOLE_DEFAULT
    if not subject:
        scan.problem = _UNNAMED + " or its DICOM headers"
    else:
        scan.problem = problem_of_dicom(path, pets, scan.tracer)
    return scan
