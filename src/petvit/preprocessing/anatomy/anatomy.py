"""A head as a T1 or CT shows it, and the alignment of that head with a PET."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch

from petvit.brain.grid import Grid
from petvit.preprocessing.registration.image import blur, blurred, reduce
from petvit.preprocessing.registration.rigid import fit_rigid, nearest_rigid
from petvit.preprocessing.registration.warp import Warp
from petvit.scans.scan import Scan


class Part(IntEnum):
    """Parts of the head that take up tracer differently."""

    CORTEX = 0
    DEEP_GREY = 1
    CEREBELLAR_GREY = 2
    WHITE = 3
    BRAINSTEM = 4
    CSF = 5
    SKULL = 6
    SOFT = 7


GREY = slice(Part.CORTEX, Part.WHITE)
BRAIN = slice(Part.CORTEX, Part.SKULL)
_SLOPED = (Part.CORTEX, Part.WHITE, Part.SOFT)


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A T1 or CT with its warp from MNI space and its tissue fractions, all in one world space."""

    image: Scan  # for the report, from 0 (black) to 1 (white)
    warp: Warp
    parts: np.ndarray  # (len(Part), *grid.shape), each voxel's fractions; the rest is air
    grid: Grid

    def moved(self, matrix: np.ndarray) -> "Anatomy":
        return replace(
            self,
            image=Scan(self.image.voxels, matrix @ self.image.affine),
            warp=self.warp.then(matrix),
            grid=Grid(self.grid.shape, matrix @ self.grid.affine),
        )


def align(anatomy: Anatomy, pet: Scan, pet_warp: Warp) -> np.ndarray:
    """The rigid 4x4 matrix from the anatomy's millimetres to those of a levelled PET.

    Both have been registered to the template already, which gives a start whatever their headers
    say. The tissues enter at two resolutions, since the scanner's is not known. The large ones may
    also have a linear gradient of uptake, which would otherwise be taken for a shift.
    """
    parts, grid = torch.from_numpy(anatomy.parts), anatomy.grid
    step = max(1, round(3.5 / grid.spacing.mean()))
    maps = torch.cat([blur(parts, grid, fwhm_mm, step) for fwhm_mm in (6, 12)]).numpy()
    near = maps[len(Part) :][BRAIN].sum(axis=0) > 0.5
    points, maps = grid.every(step).points()[near], maps[:, near].T
    slopes = [(points - points.mean(axis=0)) / 60 * maps[:, [part]] for part in _SLOPED]
    return fit_rigid(
        points,
        np.hstack([maps, *slopes]),
        blurred(reduce(pet, 2.6), 3, slopes=True),
        nearest_rigid(anatomy.warp.in_brain(), pet_warp.in_brain()),
    ).matrix
