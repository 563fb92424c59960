"""Read the stored values of DICOM planes straight from their place in the file."""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.pixels import as_pixel_options, get_decoder, pixel_array

from petvit.errors import ScanError
from petvit.scans.damage import DAMAGED, parsing
from petvit.scans.dicom import decoder

_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_JPEG = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_SUPPORTED = (
    *uid.UncompressedTransferSyntaxes,
    *(uid.RLELossless, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless),
    *(uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes, uid.JPEG2000Lossless, uid.JPEG2000),
)
# libjpeg still returns an image for corrupt data, and only prints this.
_CORRUPT = re.compile(rb"Corrupt JPEG data: (?![12] extraneous)")


@dataclass(frozen=True, eq=False, slots=True)
class PixelSource:
    """Where a file's pixels are, and how they are stored."""

    path: Path
    shape: tuple[int, int]  # columns and rows
    syntax: uid.UID
    offset: int | None  # None if the file ends before them
    length: int
    options: dict[str, Any]  # as pydicom's decoders take them


def pixel_source(path: Path, file: Dataset) -> PixelSource:
    keyword = next((name for name in _KEYWORDS if name in file), None)
    with parsing():
        syntax = uid.UID(file.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
        options, shape = as_pixel_options(file), (int(file.Columns), int(file.Rows))
        element = file.get_item(keyword, keep_deferred=True) if keyword else None
    if not isinstance(element, RawDataElement):
        return PixelSource(path, shape, syntax, None, 0, options)
    options |= {"pixel_keyword": keyword, "pixel_vr": element.VR}
    return PixelSource(path, shape, syntax, element.value_tell, element.length, options)


def read_pixels(planes: Sequence[tuple[PixelSource, int]], name: str) -> list[np.ndarray]:
    """The stored values (rows, columns) of planes, each given by its file and its index there.

    `name` is what errors call the series.
    """
    subject = f"a file of {name}"
    for source, _ in planes:
        bits = source.options.get("bits_allocated")
        if source.offset is None or not isinstance(bits, int):
            raise ScanError(f"{subject} is {DAMAGED}")
    packed = [(source, index) for source, index in planes if source.syntax in _JPEG]
    decoded = iter(_decode_in_subprocess(packed, subject) if packed else [])
    try:
        return [
            next(decoded) if source.syntax in _JPEG else _decode(source, index, subject)
            for source, index in planes
        ]
    finally:
        _inflated.cache_clear()


def _decode(source: PixelSource, index: int, subject: str) -> np.ndarray:
    if source.syntax not in _SUPPORTED:
        raise ScanError(_unsupported(subject))
    needed = (index + 1) * source.shape[0] * source.shape[1] * source.options["bits_allocated"] // 8
    if source.syntax != uid.RLELossless and source.length < needed:
        raise ScanError(f"{subject} is {DAMAGED}")
    with parsing(subject):
        if source.syntax == uid.DeflatedExplicitVRLittleEndian:
            return pixel_array(_inflated(source.path), index=index)
        return decoder.decode(str(source.path), source.offset, source.syntax, index, source.options)


@lru_cache(1)
def _inflated(path: Path) -> Dataset:
    return pydicom.dcmread(path, force=True)


def _decode_in_subprocess(
    planes: Sequence[tuple[PixelSource, int]], subject: str
) -> list[np.ndarray]:
    """Decode in another process: GDCM prints to the terminal, and aborts on some damaged files."""
    jobs = [(str(s.path), s.offset, s.syntax, index, s.options) for s, index in planes]
    done = subprocess.run(
        [sys.executable, "-P", decoder.__file__],
        input=pickle.dumps(jobs),
        capture_output=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        check=False,
    )
    if not done.returncode and not _CORRUPT.search(done.stderr):
        return pickle.loads(done.stdout)
    if decoder.STARTED not in done.stderr:
        raise OSError(0, "the JPEG decoder did not start; reinstall petvit")
    for source, _ in planes:
        plugins = (
            get_decoder(source.syntax).available_plugins if source.syntax in _SUPPORTED else ()
        )
        is_12_bit = source.syntax == uid.JPEGExtended12Bit and source.options["bits_allocated"] > 8
        if is_12_bit and "pylibjpeg" not in plugins:
            raise ScanError(f"{subject} is compressed as lossy 12-bit JPEG; install petvit[jpeg]")
        if not plugins:
            raise ScanError(_unsupported(subject))
    raise ScanError(f"{subject} is {DAMAGED}")


def _unsupported(subject: str) -> str:
    return f"{subject} is compressed in a way that petvit cannot open; export it uncompressed"
