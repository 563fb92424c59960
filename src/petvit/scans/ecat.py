"""ECAT 7. nibabel's own image class turns the voxels by a code that is often unset, so the
headers and frames are read one by one, as they are stored."""

from pathlib import Path
from typing import Any

import numpy as np
from nibabel import ecat
from nibabel.openers import ImageOpener
from nibabel.volumeutils import array_from_file

from petvit.errors import ScanError
from petvit.scans.recording import Recording, Times
from petvit.scans.sides import stated_affine

_IMAGE_TYPES = (2, 6, 7, 10)
# Readers agree about this position alone, and a header that was never filled in holds another.
_HEAD_FIRST_SUPINE = 3
_ATTENUATION_BITS, _DECAY_BIT = 2 | 4, 512


def open_ecat(path: Path, orientation: str) -> Recording:
    with ImageOpener(str(path)) as file:
        header = ecat.EcatHeader.from_fileobj(file)
        if header["file_type"] not in _IMAGE_TYPES:
            raise ScanError("the ECAT file holds a sinogram or a correction, not an image")
        entries = np.reshape(ecat.read_mlist(_Bounded(file), header.endianness), (-1, 4))
        entries = entries[entries[:, 3] > 0]
        if not 0 < len(entries) >= header["num_frames"]:
            raise ScanError(f"the ECAT file lists {len(entries)} of {header['num_frames']} frames")
        frames = ecat.EcatSubHeader(header, entries, file)

    def column(name: str) -> np.ndarray:
        return np.array([[frame[name]] for frame in frames.subheaders], float)

    def load(frame: int) -> np.ndarray:
        kind: Any = ecat.data_type_codes.dtype[int(column("data_type")[frame, 0])]
        offset = int(entries[frame, 1]) * ecat.BLOCK_SIZE
        with ImageOpener(str(path)) as file:
            raw = array_from_file(shape, kind.newbyteorder(header.endianness), file.fobj, offset)
        calibration = float(header["ecat_calibration_factor"]) or 1.0
        return raw * np.float32(column("scale_factor")[frame, 0] * calibration)

    if not orientation and header["patient_orientation"] == _HEAD_FIRST_SUPINE:
        orientation = "LPI"
    shape, codes = frames.get_shape(), column("corrections_applied").astype(int)
    delay = int(header["scan_start_time"]) - int(header["dose_start_time"])
    # Equal times are what the console saves when no injection is entered.
    injected = bool(header["dose_start_time"]) and 0 < abs(delay) < 6 * 3600
    times = Times(
        column("frame_start_time") / 1000 + delay * injected,
        column("frame_duration") / 1000,
        since_injection=injected,
        decay_corrected=not codes.any() or bool((codes & _DECAY_BIT).any()),
    )
    return Recording(
        (*shape, len(entries)),
        stated_affine(orientation, shape, frames.get_zooms()),
        load,
        orientation,
        times,
        "PET",
        attenuation_corrected=not codes.any() or bool((codes & _ATTENUATION_BITS).any()),
    )


class _Bounded:
    """A file for `read_mlist`, which would follow a damaged list round in a circle for ever."""

    def __init__(self, file: ImageOpener) -> None:
        self.read, self._seek, self._visited = file.read, file.seek, set[int]()

    def seek(self, offset: int) -> None:
        if offset in self._visited:
            raise ValueError("its list of frames never ends")
        self._visited.add(offset)
        self._seek(offset)
