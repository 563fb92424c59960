"""Which format a path holds, and which files belong to it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from nibabel.openers import ImageOpener

from petvit.errors import ScanError
from petvit.scans.damage import parsing
from petvit.scans.frame_files import frame_order

MAX_FILES = 50_000

_NIFTI = re.compile(r"\.(nii|hdr|img)(\.gz)?$", re.IGNORECASE)
_SUFFIX = re.compile(r"\.(nii|hdr|img|v)(\.gz)?$", re.IGNORECASE)
_CONVERT = "convert it to NIfTI"
# Formats that petvit refuses: patterns for their first bytes and their names, and the advice.
_OTHERS = [
    (rb"\s*<(!doctype|html|head|\?xml)", r"$^", "a web page, not an image; download it again"),
    (rb"version https://git-lfs|(\.\./)*(\.git)?/annex/", r"$^", "only a pointer; fetch its data"),
    (rb"\s*!\s*interfile", r"\.(i|hv|h33|i33|i\.hdr)$", f"Interfile; {_CONVERT} with XMedCon"),
    (rb"PK\x03\x04", r"\.(zip|tar|tgz|tar\.gz|7z|rar)$", "an archive; unpack it"),
    (rb"CDF\x01", r"\.mnc(\.gz)?$", f"MINC; {_CONVERT} with mnc2nii"),
    (rb"NRRD", r"\.(nrrd|nhdr)$", f"NRRD; {_CONVERT} with 3D Slicer or SimpleITK"),
    (rb"ObjectType", r"\.mh[ad]$", f"MetaImage; {_CONVERT} with 3D Slicer or SimpleITK"),
    (rb"(?!)", r"\.mg[hz]$", f"FreeSurfer's MGH; {_CONVERT} with nib-convert"),
    (rb"(?!)", r"\.(par|rec)$", f"Philips PAR/REC; {_CONVERT} with dcm2niix"),
    (rb"\x89PNG|\xff\xd8\xff|%PDF", r"$^", "a picture or a document; give the scan itself"),
]


@dataclass(frozen=True)
class StoredImage:
    """`path` is the file to open; for DICOM, the folder, or a file of the series that is meant."""

    kind: Literal["nifti", "ecat", "dicom"]
    path: Path
    files: tuple[Path, ...]
    frames: tuple["StoredImage", ...] = ()  # in order, if each frame is an image of its own


def locate(path: Path) -> StoredImage:
    """The image at a path. A folder holds DICOM, at any depth, a single other image, or frames."""
    path = folder_of_index(path)
    if not path.is_dir():
        stored = _file(path)
        if stored.kind == "dicom":
            neighbours = _files(path.parent, deep=False)
            return StoredImage("dicom", path, tuple(filter(is_dicom_file, neighbours)))
        return stored
    files = _files(path, deep=True)
    if dicom := tuple(filter(is_dicom_file, files)):
        return StoredImage("dicom", path, dicom)
    images = {file.parent / stem(file): file for file in files if is_image_name(file)}
    if len(images) == 1:
        return _file(*images.values())
    numbered = [*images.values()]
    in_one_folder = len({file.parent for file in numbered}) == 1
    if in_one_folder and (order := frame_order([*map(stem, numbered)])):
        frames = tuple(_file(numbered[at]) for at in order)
        own = tuple(file for frame in frames for file in frame.files)
        return StoredImage(frames[0].kind, frames[0].path, own, frames)
    for file in files:
        _refuse_other(file, b"", "the folder holds")
    if images:
        raise ScanError(
            f"the folder holds {len(images)} images and no DICOM; give one of them or, if they are "
            "frames of one scan, keep them alone in a folder as frame1, frame2 and so on"
        )
    raise ScanError("the folder holds no DICOM, NIfTI, Analyze or ECAT file")


def stem(path: Path) -> str:
    """A file's name without its NIfTI, Analyze or ECAT ending."""
    return _SUFFIX.sub("", path.name)


def is_image_name(path: str | Path) -> bool:
    """Whether it ends as a NIfTI, Analyze or ECAT file does."""
    return bool(_SUFFIX.search(str(path)[-8:]))


def is_image_file(path: Path) -> bool:
    """Whether it is NIfTI, Analyze or ECAT by its name, and is not DICOM that is named `.img`."""
    if not is_image_name(path):
        return False
    return not (path.suffix.casefold() == ".img" and path.is_file() and is_dicom_file(path))


def may_name_patient(path: Path) -> bool:
    """Whether a path is a folder or a DICOM file, which are often named after the patient."""
    return not is_image_name(path) or path.is_dir() or is_dicom_file(path)


def _file(path: Path) -> StoredImage:
    if is_dicom_file(path):
        return StoredImage("dicom", path, ())
    start = _start(path, 64)
    if not start:
        raise ScanError("the file is empty")
    if start.startswith(b"\x1f\x8b") and path.suffix.casefold() == ".gz":
        with parsing(), ImageOpener(str(path)) as file:
            start = file.read(64)
    if start.startswith(b"MATRIX7"):
        return StoredImage("ecat", path, (path,))
    _refuse_other(path, start, "the file is")
    if not (match := _NIFTI.search(path.name)):
        raise ScanError(f"the file is not NIfTI, Analyze, DICOM or ECAT 7; {_CONVERT}")
    if match[1].casefold() == "nii":
        return StoredImage("nifti", path, (path,))
    spell = str.upper if match[1].isupper() else str.lower
    header, voxels, matrix = (
        path.with_name(stem(path) + spell(suffix) + (match[2] or ""))
        for suffix in (".hdr", ".img", ".mat")
    )
    if missing := [name for name, f in ((".hdr", header), (".img", voxels)) if not f.is_file()]:
        raise ScanError(f"the {missing[0]} half of the Analyze pair is missing")
    _refuse_other(header, _start(header, 64), "the file is")
    files = (header, voxels, matrix) if matrix.is_file() else (header, voxels)
    return StoredImage("nifti", header, files)


def _refuse_other(path: Path, start: bytes, subject: str) -> None:
    for content, name, advice in _OTHERS:
        text = start.removeprefix(b"\xef\xbb\xbf")
        if re.match(content, text, re.IGNORECASE) or re.search(name, path.name, re.IGNORECASE):
            raise ScanError(f"{subject} {advice}")


def walk(folder: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """`os.walk` in order, through links but into no folder twice.

    It leaves out hidden files, and what petvit itself has written.
    """
    visited = set[str]()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited or (".petvit" in names and visited):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        yield parent, folders, sorted(name for name in names if name[0] != ".")


def file_names(folder: Path, deep: bool) -> list[str]:
    """The paths of a folder's files, at any depth if `deep`, as text (which is quicker)."""
    files: list[str] = []
    for parent, _, names in islice(walk(folder), None if deep else 1):
        files += [f"{parent}/{name}" for name in names]
        if len(files) > MAX_FILES:
            raise ScanError(f"the folder is past the limit of {MAX_FILES:,} files; give one scan's")
    return files


def _files(folder: Path, deep: bool) -> list[Path]:
    return [*filter(Path.is_file, map(Path, file_names(folder, deep)))]


def is_dicom_file(path: Path) -> bool:
    """Whether a file has DICOM's preamble or, in old files without one, its first tag group."""
    start = _start(path, 132)
    if start[128:] == b"DICM":
        return True
    if start[:2] not in (b"\x02\x00", b"\x08\x00") or start[3:4] != b"\0":
        return False
    if path.suffix.casefold() == ".img":  # Analyze voxels may begin with any bytes
        return not any(path.with_suffix(suffix).exists() for suffix in (".hdr", ".HDR"))
    return not _NIFTI.search(path.name)


def folder_of_index(path: Path) -> Path:
    """For a DICOMDIR file, the folder whose files it lists. Any other path stays as it is."""
    if not path.is_file():
        return path
    is_named = path.name.casefold().partition(".")[0] == "dicomdir"
    return path.parent if is_named or b"1.2.840.10008.1.3.10" in _start(path, 256)[132:] else path


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
