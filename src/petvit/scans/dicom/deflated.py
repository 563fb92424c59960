"""Deflated DICOM files, which pydicom unpacks whole."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from pydicom.filereader import read_dataset, read_preamble
from pydicom.uid import DeflatedExplicitVRLittleEndian

from petvit.errors import ScanError
from petvit.scans import limits
from petvit.scans.damage import parsing


def check_deflated(files: Iterable[Path]) -> None:
    """Refuse files that inflate past the limit, counting a piece at a time."""
    total, most = 0, limits.MAX_INFLATED_MB
    for path in files:
        with path.open("rb") as file:
            if DeflatedExplicitVRLittleEndian.encode() not in file.read(4096):
                continue
            file.seek(0)
            with parsing():
                read_preamble(file, force=True)
                read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
            stream = zlib.decompressobj(-zlib.MAX_WBITS)
            while not stream.eof and (piece := file.read(2**14)):
                with parsing():
                    total += len(stream.decompress(piece))
                if total > most * 10**6:
                    raise ScanError(f"its files inflate past the limit of {most:,} MB")
