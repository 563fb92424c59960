"""What every format's reader gives: an image's header, with its voxels still unread."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from petvit.scans.labels import TracerLabel

Modality = Literal["PET", "MRI", "CT"]
MODALITIES = {"PT": "PET", "MR": "MRI", "CT": "CT"}  # by DICOM's and BIDS's codes


@dataclass(frozen=True, eq=False)
class Times:
    """Frame times in seconds, shaped (frames, 1), or (frames, slices) if each slice has its own."""

    starts: np.ndarray
    durations: np.ndarray
    since_injection: bool  # if not, the times count from an arbitrary moment
    decay_corrected: bool

    @property
    def minutes(self) -> tuple[np.ndarray, np.ndarray]:
        """The start and the end of each frame, in minutes."""
        starts = np.median(self.starts, axis=1)
        return starts / 60, (starts + np.median(self.durations, axis=1)) / 60


@dataclass(frozen=True, eq=False)
class Recording:
    shape: tuple[int, ...]  # x, y, z, frames
    affine: np.ndarray
    load: Callable[[int, slice], np.ndarray]  # some slices of one frame, in the file's units
    stated: str = ""  # the user's axis letters, if the affine was made from them
    times: Times | None = None
    modality: str | None = None
    attenuation_corrected: bool = True  # unless the file says otherwise
    frame_of_reference: str = ""
    label: TracerLabel = field(default_factory=TracerLabel)
    presumed_frames: bool = False  # files that only their names mark as frames of one scan

    @property
    def spacing(self) -> np.ndarray:
        """The voxel's edges in millimetres."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)
