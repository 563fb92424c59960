"""The image that every later stage works on."""

from dataclasses import dataclass

import numpy as np

from petvit.brain.grid import Grid


@dataclass(frozen=True, eq=False)
class Scan:
    """3D voxels with the affine from their indices to RAS millimetres.

    NaN marks a voxel that was not measured.
    """

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.voxels.shape, self.affine)
