"""What reconstruction and export do to a scan. Each takes the true tissues on the scan's grid."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from petvit.simulation.heads import Tissue

_WATER, _BONE = 0.0096, 0.014  # attenuation per millimetre at 511 keV


def _turned(planes, angle):
    """Square planes (Z, N, N), turned about their centres."""
    cos, sin = np.cos(angle), np.sin(angle)
    turn = torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]], dtype=torch.float32)
    grid = functional.affine_grid(turn, [1, *planes.shape], align_corners=False)
    return functional.grid_sample(planes[None], grid, align_corners=False)[0]


def _without_correction(scan, tissue, reconstruct):
    """Project each plane with the losses along its lines, and carry the lines back."""
    nx, ny, _ = scan.voxels.shape
    size, mm = int(1.15 * max(nx, ny)), scan.grid.spacing[0]
    x, y = (size - nx) // 2, (size - ny) // 2
    losses = np.select([tissue == Tissue.SKULL, tissue > Tissue.AIR], [_BONE, _WATER], 0) * mm
    losses, activity = (
        functional.pad(
            torch.tensor(image.transpose(2, 0, 1), dtype=torch.float32),
            (y, size - ny - y, x, size - nx - x),
        )
        for image in (losses, scan.voxels)
    )
    angles = np.linspace(0, np.pi, 60 if reconstruct else 8, endpoint=False)
    total = torch.zeros_like(activity)
    for angle in angles:
        lines = (-_turned(losses, angle).sum(1)).exp()
        if reconstruct:
            spectrum = torch.fft.rfft(lines * _turned(activity, angle).sum(1), 4 * size)
            lines = torch.fft.irfft(np.pi * spectrum * torch.fft.rfftfreq(4 * size))[:, :size]
        total += _turned(lines[:, None].expand_as(total), -angle) / len(angles)
    total = total[:, x : x + nx, y : y + ny].permute(1, 2, 0).numpy()
    return total if reconstruct else total * scan.voxels


def uncorrected_reconstruction(scan, tissue, rng):
    """Filtered back-projection of attenuated projections, with or without its negative values."""
    voxels = _without_correction(scan, tissue, reconstruct=True)
    return voxels.clip(0) if rng.random() < 0.5 else voxels


def uncorrected_survival(scan, tissue, rng):
    """Each voxel keeps the mean share of photon pairs that survive the lines through it."""
    return _without_correction(scan, tissue, reconstruct=False)


def uncorrected_depth(scan, tissue, rng):
    """Each voxel is dimmed by its depth under the skin."""
    depth = ndimage.distance_transform_edt(tissue > Tissue.AIR, scan.grid.spacing)
    return scan.voxels * np.exp(-_WATER * rng.uniform(1, 2) * depth)


def brain_of(tissue):
    return (tissue > Tissue.AIR) & (tissue < Tissue.SKULL)


def stripped(scan, tissue, rng):
    """Masked after reconstruction, tightly or with a margin."""
    mask = ndimage.binary_fill_holes(ndimage.binary_closing(brain_of(tissue)))
    return scan.voxels * (ndimage.binary_dilation(mask) if rng.random() < 0.5 else mask)


def uneven(scan, tissue, rng):
    """Residual scatter, and gains of up to 12% from centre to edge and from bottom to top."""
    points = scan.grid.points()
    x, y, z = np.moveaxis(points - points[brain_of(tissue)].mean(axis=0), -1, 0)
    radial, axial = rng.choice([-0.12, 0.1, 0.12]), rng.uniform(-0.12, 0.12)
    gain = (1 + radial * (np.hypot(x, y) / 75).clip(max=1.3) ** 2) * (1 + axial * z / 130)
    return gain * (scan.voxels + rng.uniform(0, 0.2) * scan.grid.smooth(scan.voxels, 60))


def eight_bit(voxels, low, high):
    return np.rint(((voxels - low) / (high - low)).clip(0, 1) * 255)


def shifted(voxels, rng, order):
    """Resampled between its voxels."""
    return ndimage.shift(voxels.astype(np.float32), rng.uniform(0.2, 0.8, 3), order=order)


def honest_eight_bit(scan, tissue, rng):
    """The whole range, or with up to 1% of the brain, and anything hotter, saturated."""
    high = np.quantile(scan.voxels[brain_of(tissue)], rng.uniform(0.99, 1))
    return eight_bit(scan.voxels, 0, rng.choice([high, scan.voxels.max()]))


def thresholded(scan, tissue, rng):
    """The air set to zero by a threshold."""
    low = rng.uniform(0, 0.15) * scan.voxels[brain_of(tissue)].mean()
    return np.where(scan.voxels > low, scan.voxels, 0)


def stripped_and_resampled(scan, tissue, rng):
    return shifted(stripped(scan, tissue, rng), rng, order=1)


def top_clipped(scan, tissue, rng):
    """From 8 to 60% of the brain saturated, in 8 bits or as floats."""
    high = np.quantile(scan.voxels[brain_of(tissue)], rng.uniform(0.4, 0.92))
    return eight_bit(scan.voxels, 0, high) if rng.random() < 0.5 else scan.voxels.clip(max=high)


def top_clipped_and_resampled(scan, tissue, rng):
    return shifted(top_clipped(scan, tissue, rng), rng, order=rng.choice([1, 3]))


def bottom_clipped(scan, tissue, rng):
    """A window that starts at 15 to 45% of the brain's brightest uptake."""
    high = np.quantile(scan.voxels[brain_of(tissue)], 0.995)
    return eight_bit(scan.voxels, rng.uniform(0.15, 0.45) * high, high)


def bottom_clipped_and_resampled(scan, tissue, rng):
    return shifted(bottom_clipped(scan, tissue, rng), rng, order=1)


def missing_slices(scan, tissue, rng):
    """One to four neighbouring slices through the brain are zero or NaN."""
    first = int(np.quantile(np.nonzero(brain_of(tissue))[2], rng.uniform(0.03, 0.9)))
    voxels = scan.voxels.copy()
    voxels[:, :, first : first + rng.choice([1, 1, 2, 4])] = rng.choice([0, 0, np.nan])
    return voxels


def cut_off(scan, tissue, rng):
    """A tenth to a quarter of the brain lies beyond one end of the field of view."""
    levels, share = np.nonzero(brain_of(tissue))[2], rng.uniform(0.1, 0.25)
    low, high = np.quantile(levels, [share, 1] if rng.random() < 0.5 else [0, 1 - share])
    level = np.arange(tissue.shape[2])
    return np.where((level >= low) & (level <= high), scan.voxels, 0)
