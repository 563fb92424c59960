"""Image operations for registration: downsampling, blurring, scaling and interpolation."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from petvit.brain.grid import FWHM_PER_SIGMA, Grid
from petvit.errors import ScanError
from petvit.scans.scan import Scan


@dataclass(frozen=True, eq=False)
class Sampler:
    """Trilinear, differentiable look-up in world millimetres."""

    channels: torch.Tensor  # (1, C, *shape)
    to_unit: torch.Tensor  # (3, 4), from millimetres to grid_sample's -1..1 cube
    measured: torch.Tensor | None = None  # (1, 1, *shape); None if all was measured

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
        unit, shape = unit[None, None, None], positions.shape[:-1]
        values = functional.grid_sample(self.channels, unit, "bilinear", "border", False)
        seen = unit.detach().abs().amax(-1) <= 1
        if self.measured is not None:
            seen &= functional.grid_sample(self.measured, unit, "nearest", "border", False)[0] > 0
        return values.reshape(-1, *shape), seen.reshape(shape)


def blurred(scan: Scan, fwhm_mm: float, slopes: bool = False) -> Sampler:
    """The blurred scan and, with `slopes`, three more channels: its slope along each RAS axis."""
    grid, measured = scan.grid, np.isfinite(scan.voxels)
    voxels, mask = grid.smooth(np.nan_to_num(scan.voxels), fwhm_mm), None
    if not measured.all():
        voxels /= grid.smooth(measured, fwhm_mm).clip(1e-3)
        mask = torch.from_numpy(measured).float()[None, None]
    channels = voxels[None]
    if slopes:
        by_world = np.tensordot(np.linalg.inv(scan.affine)[:3, :3].T, np.gradient(voxels), 1)
        channels = np.concatenate([channels, by_world])
    return replace(Sampler.of(channels, grid), measured=mask)


def blur(channels: torch.Tensor, grid: Grid, fwhm_mm: float, step: int = 1) -> torch.Tensor:
    """Smooth (C, *grid.shape) by matrix products, at every `step`-th voxel."""
    for size, spacing in zip(grid.shape, grid.spacing, strict=True):
        matrix = _gaussian(size, fwhm_mm / FWHM_PER_SIGMA / spacing)[::step]
        channels = torch.tensordot(channels, matrix, dims=([1], [1]))
    return channels


@lru_cache(64)
def _gaussian(size: int, sigma: float) -> torch.Tensor:
    return torch.from_numpy(ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0)).float()


def resized(channels: torch.Tensor, grid: Grid) -> torch.Tensor:
    """Interpolate (C, X, Y, Z) onto a grid with the same corners."""
    batch = functional.interpolate(channels[None], grid.shape, mode="trilinear", align_corners=True)
    return batch[0]


def reduce(scan: Scan, spacing_mm: float) -> Scan:
    """Downsample by averaging blocks of as many voxels as fit within `spacing_mm`."""
    shape = np.array(scan.voxels.shape)
    blocks = np.clip((spacing_mm / scan.grid.spacing).astype(int), 1, shape)
    voxels = functional.avg_pool3d(torch.from_numpy(scan.voxels)[None], blocks.tolist())[0]
    step = np.diag([*blocks, 1.0])
    step[:3, 3] = (blocks - 1) / 2
    return Scan(voxels.numpy(), scan.affine @ step)


def crop(scan: Scan, points: np.ndarray, margin_mm: float) -> Scan:
    """The part of a scan that lies around some points (N, 3)."""
    indices, margin = scan.grid.indices(points), margin_mm / scan.grid.spacing
    low = np.floor(indices.min(axis=0) - margin).clip(0).astype(int)
    high = np.ceil(indices.max(axis=0) + margin + 1).clip(0).astype(int)
    shift = np.eye(4)
    shift[:3, 3] = low
    voxels = scan.voxels[tuple(map(slice, low, high))]
    return Scan(np.ascontiguousarray(voxels), scan.affine @ shift, scan.stated)


def brightness(scan: Scan) -> float:
    """The uptake of the head's bright parts: the least in its brightest 250 ml."""
    rough = reduce(scan.filled(), 6.5)
    filled, ml = int((rough.voxels > 0).sum()), rough.grid.spacing.prod() / 1000
    if filled * ml < 300:
        raise ScanError(f"no brain was found in the image: only {filled * ml:.0f} ml show uptake")
    count = int(min(250 / ml, filled / 4)) + 1
    return float(np.partition(rough.voxels, -count, axis=None)[-count])


def level(scan: Scan, bright: float) -> Scan:
    """Divide by the `bright` uptake, and cap hot spots such as marrow or a marker.

    Registration takes such a "levelled" scan.
    """
    with np.errstate(over="ignore"):  # what overflows is capped
        return Scan((scan.voxels / bright).clip(0, 1.6), scan.affine)


def head_centres(scan: Scan) -> np.ndarray:
    """Two guesses at the brain's centre: the best head-sized blob, and under the crown."""
    rough = reduce(scan, 9)
    grid, voxels = rough.grid, np.nan_to_num(rough.voxels).clip(max=1)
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
