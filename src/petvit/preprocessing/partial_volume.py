"""Müller-Gärtner partial volume correction.

Blur mixes every tissue's uptake into its neighbours. Taking away what the other tissues spill, and
dividing by the share of grey matter, leaves the uptake of grey matter alone.
"""

from dataclasses import dataclass

import numpy as np
import torch

from petvit.preprocessing.anatomy.anatomy import BRAIN, GREY, Anatomy
from petvit.preprocessing.registration.image import Sampler, blur
from petvit.preprocessing.registration.template import best_mix
from petvit.scans.scan import Scan


@dataclass(frozen=True, eq=False)
class Spill:
    """Tissue maps blurred by the scanner's resolution, in the PET's world space."""

    other: Scan  # the signal that comes from outside grey matter
    grey: Scan  # the signal that grey matter with an uptake of one would give


def model_spill(pet: Scan, anatomy: Anatomy, psf_mm: float) -> Spill:
    """Blur a T1's tissues by `psf_mm` (FWHM), and estimate their uptake from the PET.

    All tissues are estimated, since amyloid tracers also show in fluid, bone and scalp.
    """
    grid = anatomy.grid
    seen = blur(torch.from_numpy(anatomy.parts), grid, psf_mm).numpy()
    near = blur(torch.from_numpy(anatomy.parts[BRAIN].sum(axis=0))[None], grid, 16)[0] > 0.02
    sample = Sampler.of(pet.voxels[None], pet.grid)
    (values,), measured = sample(torch.from_numpy(grid.points())[near])
    measured &= values.isfinite()
    maps = seen[:, near.numpy()][:, measured.numpy()].astype(float)
    levels = best_mix(maps @ maps.T, maps @ values[measured].numpy()).astype(np.float32)
    levels[GREY] = 0
    return Spill(
        Scan(np.tensordot(levels, seen, 1), grid.affine), Scan(seen[GREY].sum(axis=0), grid.affine)
    )
