"""What every format's reader gives: an image's header, with its voxels still unread."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

Modality = Literal["PET", "MRI", "CT"]


@dataclass(frozen=True, eq=False)
class Times:
    """In seconds, shaped (frames, 1), or (frames, slices) where each slice has its own."""

    starts: np.ndarray
    durations: np.ndarray
    since_injection: bool  # otherwise, since any moment
    decay_corrected: bool

    @property
    def minutes(self) -> tuple[np.ndarray, np.ndarray]:
        """When each frame starts and ends."""
        starts = np.median(self.starts, axis=1)
        return starts / 60, (starts + np.median(self.durations, axis=1)) / 60


@dataclass(frozen=True, eq=False)
class Recording:
    shape: tuple[int, ...]  # x, y, z, frames
    affine: np.ndarray
    load: Callable[[int], np.ndarray]  # one frame, scaled to the file's units
    stated: str = ""  # see `Scan`
    times: Times | None = None
    modality: str | None = None
    attenuation_corrected: bool = True  # unless the file says otherwise
    frame_of_reference: str = ""
