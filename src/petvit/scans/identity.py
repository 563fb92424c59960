"""Hashes and header facts that identify a scan without decoding its voxels."""

import hashlib
import json
import math
import os
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage

from petvit.errors import ScanError
from petvit.scans.damage import parsing, readable, reasons
from petvit.scans.dicom.glance import glance
from petvit.scans.formats import (
    StoredImage,
    file_names,
    folder_of_index,
    is_dicom_file,
    is_image_name,
    locate,
)
from petvit.scans.labels import TracerLabel
from petvit.scans.limits import MAX_SERIES_VOXELS, MAX_VOXELS
from petvit.scans.reading import Source, pet_series
from petvit.scans.sidecar import FIELDS, FURTHER_FIELDS, read_sidecar
from petvit.storage.files import Stamp, file_hash, stamp


def digest(source: Source) -> str:
    """A hash of a scan's files and sidecar fields or, if it is unreadable, the reason why."""
    try:
        with readable():
            if not isinstance(source, Path):
                return _image_hash(source)
            stored = locate(source)
            facts = _sidecar_fields(stored)
        with reasons():
            hashes = {file: file_hash(file) for file in stored.files}
    except ScanError as error:  # it fails in the same way when it is read
        return str(error)
    parts = [sorted(hashes.values()), hashes.get(stored.path), facts]
    if stored.frames:
        parts.append([hashes[file] for file in stored.files])  # their order counts
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def outline(path: Path) -> tuple[list[Stamp], dict[str, Any]]:
    """The file stamps and sidecar fields of a scan, which change whenever its `digest` does.

    They are far quicker to find than the digest. Both are empty for an unreadable scan.
    """
    with suppress(ScanError), readable():
        files = file_names(path, deep=True) if path.is_dir() else []
        if files and not any(map(is_image_name, files)):  # DICOM, which need not be opened
            return [*map(stamp, files)], {}
        stored = locate(path)
        return [*map(stamp, stored.files)], _sidecar_fields(stored)
    return [], {}


def timing_facts(source: Source) -> dict[str, Any]:
    """The `FURTHER_FIELDS` of a scan's sidecar, which its cache key needs beside the `digest`."""
    with suppress(ScanError), readable():
        if isinstance(source, Path) and not is_dicom(source):
            return _sidecar_fields(locate(source), FURTHER_FIELDS)
    return {}


def recorded_tracer(source: Source) -> str:
    """The short name of the tracer in a scan's BIDS sidecar or file name; may be empty."""
    with suppress(ScanError), readable():
        if isinstance(source, Path) and not is_dicom(source):
            image = locate(source).path if source.is_dir() else source
            return TracerLabel.read([str(read_sidecar(image).get("TracerName", ""))]).tracer
    return ""


def dicom_tracer(source: Source) -> str:
    """The short name of the tracer in a scan's DICOM headers; may be empty."""
    with suppress(ScanError), readable():
        if not isinstance(source, Path) or not is_dicom(source):
            return ""
        path = folder_of_index(source)
        names = file_names(path, deep=True) if path.is_dir() else [str(path)]
        folders = groupby(names, os.path.dirname)
        seen = {g.tracer for _, own in folders for g in glance([*own]) if g.modality == "PET"}
        return seen.pop() if len(seen) == 1 else pet_series(locate(source)).header.label.tracer
    return ""


def is_dicom(source: Source) -> bool:
    """Whether a scan is a DICOM file, or a folder that holds one at any depth."""
    with suppress(ScanError), readable():
        if isinstance(source, Path):
            files = map(Path, file_names(source, deep=True)) if source.is_dir() else [source]
            return any(file.is_file() and is_dicom_file(file) for file in files)
    return False


def _sidecar_fields(stored: StoredImage, names: tuple[str, ...] = FIELDS) -> dict[str, Any]:
    if stored.frames:
        return {"frames": [_sidecar_fields(frame, names) for frame in stored.frames]}
    return {} if stored.kind == "dicom" else read_sidecar(stored.path, names)


def _image_hash(image: SpatialImage) -> str:
    header = getattr(image.header, "binaryblock", b"")
    content = hashlib.sha256(np.asarray(image.affine).tobytes() + header)
    shape = tuple(map(int, image.shape))
    if math.prod(shape) <= MAX_VOXELS:
        with parsing():
            content.update(np.asarray(image.dataobj).tobytes())
    elif math.prod(shape[:3]) <= MAX_VOXELS and math.prod(shape) <= MAX_SERIES_VOXELS:
        for frame in np.ndindex(shape[3:]):
            with parsing():
                content.update(np.asarray(image.dataobj[(..., *frame)]).tobytes())
    return content.hexdigest()  # any larger image is refused unread
