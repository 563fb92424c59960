"""Any folder of images and DICOM folders."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from pathlib import Path

from petvit.discovery.found import T1_NAME, Found, key_of_person
from petvit.discovery.names import day_in, person_in, session_in
from petvit.errors import ScanError
from petvit.scans.dicom.glance import Glance, glance
from petvit.scans.formats import is_image_name, locate, stem, walk
from petvit.scans.identity import recorded_tracer
from petvit.scans.reading import pet_series, readable
from petvit.scans.tracers import tracer_in

LAYOUT = "NIfTI, Analyze or ECAT files and DICOM folders that are named after a subject"
_UNNAMED = "no subject of the tables is in its path"
_WORDS = {
    "early": "it is early-phase PET",
    "nac": "it is not corrected for attenuation",
    **dict.fromkeys(("mask", "seg", "dseg", "probseg", "t2", "t2w", "flair"), "it is not a PET"),
}


def find_loose(folder: Path, subjects: Mapping[str, str]) -> list[Found]:
    """`subjects` has each person's identifier as the tables spell it. Without any, names serve."""
    scans = []
    visits: dict[tuple[str, date | None], dict[Path, list[Glance]]] = defaultdict(dict)
    for parent, _, names in walk(folder):
        files = [Path(parent, name) for name in names]
        images = {stem(file): file for file in files if is_image_name(file)}
        scans += [_image(file, folder, subjects) for file in images.values()]
        if seen := glance([file for file in files if not is_image_name(file)]):
            match = person_in(Path(parent).relative_to(folder).parts, subjects)
            keys = [(match[0] if match else key_of_person(s.patient), s.day) for s in seen]
            for visit, own in zip(keys, seen, strict=True):
                # Where visits share a folder, a file stands for its series.
                path = own.file if len(set(keys)) > 1 else Path(parent)
                visits[visit].setdefault(path, []).append(own)
    numbers = {
        person: f"person-{n}" for n, person in enumerate(dict.fromkeys(p for p, _ in visits), 1)
    }
    holders = defaultdict(set)  # the visits below each folder
    for visit, series in visits.items():
        for path in series:
            for above in (path, *path.parents):
                holders[above].add(visit)
    for (person, _), series in visits.items():
        subject = (subjects or numbers).get(person, "")
        whole = Path(os.path.commonpath(series))
        if len(holders[whole]) == 1:
            scans.append(
                _visit(whole, [g for seen in series.values() for g in seen], subject, folder)
            )
        else:  # its series lie beside another visit's, so each folder stands alone
            scans += [_visit(path, seen, subject, folder) for path, seen in series.items()]
    return scans


def _image(path: Path, folder: Path, subjects: Mapping[str, str]) -> Found:
    parts = [*path.relative_to(folder).parts[:-1], stem(path)]
    match = person_in(parts, subjects)
    subject = subjects[match[0]] if match else "" if subjects else "/".join(parts)
    own = parts[match[1] if match else -1 :]
    kind = next(filter(None, map(_kind, reversed(own))), "pet")
    scan, recorded = (
        Found(path, subject, kind, session_in(parts), day_in(parts)),
        recorded_tracer(path),
    )
    scan.tracer = tracer_in(recorded) or recorded or tracer_in("/".join(parts))
    words = re.findall(r"[a-z0-9]+", "/".join(own).casefold())
    problems = [problem for word, problem in _WORDS.items() if word in words]
    scan.problem = [*problems, "" if subject else _UNNAMED][0]
    return scan


def _kind(name: str) -> str:
    """What a file's or folder's name says that it holds; may be empty."""
    words = re.findall(r"[a-z]+", name.casefold())
    if "pet" in words:
        return "pet"
    return (
        "t1" if T1_NAME.search(name) else "ct" if "ct" in words else "pet" * bool(tracer_in(name))
    )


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
        (each.tracer for each in pets), key=lambda t: (t not in ("", "fdg"), t), default=""
    )
    scan.tracer_in_doubt = scan.tracer == "fdg"
    if not subject:
        scan.problem = _UNNAMED + " or its DICOM headers"
    elif pets and not any(each.looks_usable for each in pets):
        try:
            with readable():
                pet_series(locate(path), scan.tracer)
        except ScanError as error:
            scan.problem = str(error)
    return scan
