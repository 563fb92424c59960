"""The fine warp of a T1: small smooth steps that raise its local correlation with the template."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from petvit.brain.grid import MNI, Grid
from petvit.brain.tissues import brain_mask, t1_template, tissues
from petvit.preprocessing.registration.image import Sampler, blur, blurred, resized
from petvit.preprocessing.registration.warp import Warp
from petvit.scans.scan import Scan

_KNOTS = MNI.every(2)


@dataclass(frozen=True)
class _Level:
    step: int
    blur_mm: float
    window_mm: float
    fluid_mm: float  # smoothing of each step
    elastic_mm: float  # smoothing of their sum
    longest_mm: float
    iterations: int


_LEVELS = [_Level(2, 4, 16, 14, 4, 2, iterations=25), _Level(1, 1, 9, 8, 3.5, 1, iterations=12)]


def refine_warp(t1: Scan, start: Warp) -> Warp:
    """Refine the warp of a levelled T1. Each step is composed with the last, so none folds."""
    knots = torch.from_numpy(_KNOTS.points())
    first = torch.from_numpy(start.positions(_KNOTS)).permute(3, 0, 1, 2)
    positions = first
    for level in _LEVELS:
        grid, image = MNI.every(level.step), blurred(t1, level.blur_mm)
        fixed = blur(_template()[None], MNI, level.blur_mm, level.step)[0]
        inside = torch.from_numpy(brain_mask()[:: level.step, :: level.step, :: level.step])
        for _ in range(level.iterations):
            (moving,), seen = image(resized(positions, grid).permute(1, 2, 3, 0))
            force = _force(fixed, moving, inside & seen, grid, level.window_mm)
            step = blur(force, grid, level.fluid_mm, 2 // level.step)
            step *= level.longest_mm / (step.square().sum(dim=0).max().sqrt() + 1e-12)
            positions, _ = Sampler.of(positions.numpy(), _KNOTS)(knots + step.permute(1, 2, 3, 0))
            positions = first + blur(positions - first, _KNOTS, level.elastic_mm)
    return Warp(positions.permute(1, 2, 3, 0).contiguous().numpy())


@cache
def _template() -> torch.Tensor:
    """The template's T1, which shows the nuclei, with the stronger contrast of its tissue maps."""
    t = tissues()
    maps = 0.2 * ~t.brain + 0.25 * (t.csf + t.ventricles) + 0.62 * t.grey + 0.9 * t.brainstem
    return torch.from_numpy((maps + t.white + t.cerebellar_white + t1_template()) / 2).float()


def _force(
    fixed: torch.Tensor, moving: torch.Tensor, weights: torch.Tensor, grid: Grid, window_mm: float
) -> torch.Tensor:
    """The direction (3, *shape) in which to sample each voxel for a higher local correlation."""
    products = torch.stack(
        [torch.ones_like(fixed), fixed, moving, fixed**2, moving**2, fixed * moving]
    )
    sums = blur(products * weights, grid, window_mm)
    f, m, ff, mm, fm = sums[1:] / (sums[0] + 1e-6)
    ff, mm, fm = ff - f * f + 1e-4, mm - m * m + 1e-4, (fm - f * m).clamp(min=0)
    by_value = weights * fm / (ff * mm) * (fixed - f - fm / mm * (moving - m))
    return by_value * torch.stack(torch.gradient(moving, spacing=np.diag(grid.affine)[:3].tolist()))
