"""What can be told of a scan without reading its voxels."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from petvit.errors import ScanError
from petvit.scans.formats import locate
from petvit.scans.reading import Source, pet_series, readable
from petvit.scans.sidecar import read_sidecar


def digest(source: Source) -> str:
    """A hash of all that reading the scan depends on: its files' bytes, and its sidecars' facts."""
    if not isinstance(source, Path):
        header = getattr(source.header, "binaryblock", b"")
        content = hashlib.sha256(np.asarray(source.affine).tobytes() + header)
        content.update(np.asarray(source.dataobj).tobytes())
        return content.hexdigest()
    try:
        with readable():
            stored = locate(source)
            hashes = {file: _hash(file) for file in stored.files}
            facts = {} if stored.kind == "dicom" else read_sidecar(stored.path)
    except ScanError as error:  # it fails in the same way when it is read
        return str(error)
    parts = [sorted(hashes.values()), hashes.get(stored.path), facts]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def recorded_tracer(source: Source) -> str:
    """The tracer by a BIDS sidecar or name; may be empty."""
    with suppress(ScanError), readable():
        if isinstance(source, Path) and not source.is_dir():
            return str(read_sidecar(source).get("TracerName", ""))
    return ""


def dicom_tracer(source: Source) -> str:
    """The tracer by a DICOM header; may be empty."""
    with suppress(ScanError), readable():
        return series.tracer if (series := pet_series(source)) else ""
    return ""


def is_dicom(source: Source) -> bool:
    with suppress(ScanError), readable():
        return isinstance(source, Path) and locate(source).kind == "dicom"
    return False


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
