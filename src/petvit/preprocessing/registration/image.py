"""The scan as registration sees it: reduced, blurred, and sampled at any position."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from petvit.brain.grid import Grid
from petvit.scans.scan import Scan


@dataclass(frozen=True, eq=False)
class Sampler:
    """Trilinear, differentiable look-up in world millimetres."""

    channels: torch.Tensor  # (1, C, *shape)
    to_unit: torch.Tensor  # (3, 4), from millimetres to grid_sample's -1..1 cube

    @classmethod
    def of(cls, channels: np.ndarray, grid: Grid) -> "Sampler":
        shape = np.array(grid.shape)
        to_unit = np.linalg.inv(grid.affine)[:3] * (2 / shape)[:, None]
        to_unit[:, 3] += 1 / shape - 1
        return cls(
            torch.from_numpy(np.ascontiguousarray(channels, np.float32))[None],
            torch.from_numpy(to_unit[::-1].astype(np.float32)),
        )

    def __call__(self, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The values (C, ...) at positions (..., 3), and which lie in the field of view."""
        unit = torch.addmm(self.to_unit[:, 3], positions.reshape(-1, 3), self.to_unit[:, :3].T)
        values = functional.grid_sample(
            self.channels, unit[None, None, None], padding_mode="border", align_corners=False
        )
        shape = positions.shape[:-1]
        return values.reshape(-1, *shape), (unit.detach().abs().amax(-1) <= 1).reshape(shape)


def reduce(scan: Scan, spacing_mm: float) -> Scan:
    """Average blocks of voxels, as many as fit within the spacing."""
    shape = np.array(scan.voxels.shape)
    blocks = np.clip((spacing_mm / scan.grid.spacing).astype(int), 1, shape)
    voxels = functional.avg_pool3d(torch.from_numpy(scan.voxels)[None], blocks.tolist())[0]
    step = np.diag([*blocks, 1.0])
    step[:3, 3] = (blocks - 1) / 2
    return Scan(voxels.numpy(), scan.affine @ step)


def level(scan: Scan) -> Scan:
    """Scale the head's bright parts to one and cap hot spots, such as marrow or a marker."""
    voxels = np.nan_to_num(scan.voxels).clip(0)
    rough = reduce(Scan(voxels, scan.affine), 6.5)
    count = int(min(250_000 / rough.grid.spacing.prod(), (rough.voxels > 0).sum() / 4)) + 1
    bright = np.partition(rough.voxels, -count, axis=None)[-count]  # of the brightest 250 ml
    return Scan(np.minimum(voxels / bright, 1.6), scan.affine)


def with_gradient(scan: Scan, fwhm_mm: float) -> Sampler:
    """Four channels: the blurred scan, and its slope along the world's three axes."""
    voxels = scan.grid.smooth(scan.voxels, fwhm_mm)
    slopes = np.tensordot(np.linalg.inv(scan.affine)[:3, :3].T, np.gradient(voxels), 1)
    return Sampler.of(np.concatenate([voxels[None], slopes]), scan.grid)


def head_centres(scan: Scan) -> np.ndarray:
    """Two guesses at the brain's centre: the best head-sized blob, and under the crown."""
    rough = reduce(scan, 9)
    grid, voxels = rough.grid, np.minimum(rough.voxels, 1)
    narrow, wide = (
        ndimage.gaussian_filter(voxels, sigma / grid.spacing, mode="constant") for sigma in (35, 60)
    )
    points = grid.points()
    blob = points.reshape(-1, 3)[np.argmax(narrow - wide)]
    body = points[grid.smooth(voxels, 12) > 0.35]
    if len(body) == 0:
        return np.stack([blob, blob])
    top = np.quantile(body[:, 2], 0.998)
    crown = body[body[:, 2] > top - 70].mean(axis=0)
    return np.stack([blob, [crown[0], crown[1], top - 68]])
