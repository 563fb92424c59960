"""Read ECAT 7 frame by frame, since nibabel's image class flips axes by a code often left unset."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import ecat
from nibabel.openers import ImageOpener
from nibabel.volumeutils import array_from_file

from petvit.errors import ScanError
from petvit.scans.clocks import back_to_back
from petvit.scans.damage import parsing
from petvit.scans.labels import TracerLabel
from petvit.scans.limits import check_room
from petvit.scans.recording import Recording, Times
from petvit.scans.sides import stated_affine

_IMAGE_TYPES = (2, 6, 7, 10)
# Readers agree only about this patient position. An unset header holds another code.
_HEAD_FIRST_SUPINE = 3
_ATTENUATION_BITS, _DECAY_BIT = 2 | 4, 512
_PRESENT = (1, 2)  # a listed frame with any other status has been removed


def open_ecat(path: Path, orientation: str) -> Recording:
    """Read an ECAT 7 file's headers. `orientation` overrides its patient position, if given."""
    with parsing(), ImageOpener(str(path)) as file:
        header = ecat.EcatHeader.from_fileobj(file)
    if header["file_type"] not in _IMAGE_TYPES:
        raise ScanError("the ECAT file holds a sinogram or a correction, not an image")
    # The list of frames is what counts: the header's number may include a removed one.
    with parsing(), ImageOpener(str(path)) as file:
        entries = np.reshape(ecat.read_mlist(_Bounded(file), header.endianness), (-1, 4))
        entries = entries[np.isin(entries[:, 3], _PRESENT)]
        frames = ecat.EcatSubHeader(header, entries, file)
        shape, spacing = tuple(map(int, frames.get_shape())), frames.get_zooms()
        numbers = [int(frames.subheaders[at]["data_type"]) for at in range(len(entries))]
        types: list[Any] = [ecat.data_type_codes.dtype[number] for number in numbers]
        kinds = [kind.newbyteorder(header.endianness) for kind in types]

    def column(name: str) -> np.ndarray:
        return np.array([[frame[name]] for frame in frames.subheaders], float)

    calibration = float(header["ecat_calibration_factor"]) or 1.0
    scales = column("scale_factor")[:, 0] * calibration

    def load(frame: int, slices: slice) -> np.ndarray:
        slice_bytes = math.prod(shape[:2]) * kinds[frame].itemsize
        offset = int(entries[frame, 1]) * ecat.BLOCK_SIZE + slices.start * slice_bytes
        check_room(path, slice_bytes * shape[2])
        part = (*shape[:2], slices.stop - slices.start)
        with parsing(), ImageOpener(str(path)) as file:
            raw = array_from_file(part, kinds[frame], file.fobj, offset)
        return raw * np.float32(scales[frame])

    def text(name: str) -> str:
        return header[name].item().partition(b"\0")[0].decode("latin-1")

    if not orientation and header["patient_orientation"] == _HEAD_FIRST_SUPINE:
        orientation = "LPI"
    codes = column("corrections_applied").astype(int)
    delay = int(header["scan_start_time"]) - int(header["dose_start_time"])
    injected = bool(header["dose_start_time"]) and abs(delay) < 6 * 3600
    starts, durations = column("frame_start_time") / 1000, column("frame_duration") / 1000
    if np.ptp(starts) == 0:
        order = np.argsort(entries[:, 0] & 0x1FF, kind="stable")  # by the frames' numbers
        starts[order] += back_to_back(durations[order, 0])[:, None]
    times = Times(
        starts + delay if injected else starts,
        durations,
        since_injection=injected,
        decay_corrected=not codes.any() or bool((codes & _DECAY_BIT).any()),
    )
    return Recording(
        (*shape, len(entries)),
        stated_affine(orientation, shape, spacing),
        load,
        orientation,
        times,
        "PET",
        attenuation_corrected=not codes.any() or bool((codes & _ATTENUATION_BITS).any()),
        label=TracerLabel.read([text("radiopharmaceutical")], text("isotope_name")),
    )


class _Bounded:
    """A file that refuses a repeated seek, since `read_mlist` loops for ever on a damaged list."""

    def __init__(self, file: ImageOpener) -> None:
        self.read, self._seek, self._visited = file.read, file.seek, set[int]()

    def seek(self, offset: int) -> None:
        if offset in self._visited:
            raise ValueError("its list of frames never ends")
        self._visited.add(offset)
        self._seek(offset)
