"""The images that every later stage works on."""

from dataclasses import dataclass

import numpy as np

from petvit.brain.grid import Grid


@dataclass(frozen=True, eq=False)
class Scan:
    """3D voxels with the affine from their indices to RAS millimetres.

    NaN marks a voxel that was not measured. `stated` holds the stored axes' letters, such as
    `LAS`, if the affine was made from them because the file has no orientation matrix.
    """

    voxels: np.ndarray
    affine: np.ndarray
    stated: str = ""

    @property
    def grid(self) -> Grid:
        return Grid(self.voxels.shape, self.affine)

    def filled(self) -> "Scan":
        """The scan with zero in place of NaN. If there is no NaN, the voxels are not copied."""
        has_nan = np.isnan(self.voxels.max())
        return Scan(np.nan_to_num(self.voxels) if has_nan else self.voxels, self.affine)


@dataclass(frozen=True, eq=False)
class Frames:
    """The frames of a PET that are to be averaged: on one grid, in time order, decay corrected."""

    scans: tuple[Scan, ...]
    weights: tuple[float, ...] = (1.0,)  # each frame's share of the total duration
    minutes: tuple[float, float] | None = None  # start and end after injection, if that is known
    frame_of_reference: str = ""  # DICOM's, by which its CT is found
    count: int | None = None  # of the file's frames, since a scan here may be the mean of several


def runs_of(weights: np.ndarray, most: int) -> list[np.ndarray]:
    """Split the indices of frames into consecutive runs of similar weight, `most` at the most."""
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    runs = (middles * most).astype(int)
    return np.split(np.arange(len(weights)), np.flatnonzero(np.diff(runs)) + 1)
