"""Damage done to the voxels after reconstruction: clipped values and missing slices.

It is looked for in each frame as it was read, since averaging and resampling would hide it.
"""

from dataclasses import dataclass

import numpy as np

from petvit.preprocessing.qc.tissue_model import outside_mm
from petvit.preprocessing.registration.image import crop
from petvit.preprocessing.registration.warp import KNOTS, Warp
from petvit.scans.scan import Scan
from petvit.tracers import Family


@dataclass(frozen=True)
class FrameMetrics:
    """The signs of a bad export in one frame. The first two are shares of the brain."""

    clipped_top: float = 0
    clipped_bottom: float = 0
    floor_step: float = 0  # see `_rise_from_floor`; zero unless a display window made it
    missing_slices: int = 0


def inspect_frame(frame: Scan, warp: Warp, family: Family) -> FrameMetrics:
    """Look for clipping and missing slices, at the voxels nearest to the knots of a warp."""
    knots = warp.positions(KNOTS)
    indices = np.rint(frame.grid.indices(knots)).astype(int)
    seen = ((indices >= 0) & (indices < frame.voxels.shape)).all(axis=-1)
    values = np.full(KNOTS.shape, np.nan)
    values[seen] = np.nan_to_num(frame.voxels[tuple(indices[seen].T)])
    brain = seen & (outside_mm(3) < -4)
    if brain.sum() < 1000 or (bright := float(np.quantile(values[brain], 0.9))) <= 0:
        return FrameMetrics()
    missing = max(_empty_slices(frame, indices[brain], bright, axis) for axis in range(3))
    levels = np.unique(values[brain])
    if len(levels) <= 16:  # a mask, or a frame of very few counts, piles up at every value
        return FrameMetrics(missing_slices=missing)

    overflowed = float((values[brain] < -0.7 * bright).mean())  # as signed integers do
    clipped_bottom = step = 0.0
    if len(levels) > 64:  # with fewer, a single count is a step
        level = float(np.median(np.diff(levels))) / bright if len(levels) <= 256 else 0
        clipped_bottom, step = _floor(crop(frame, knots[brain], 30), values, bright, level)
    clipped_top = max(_saturated(values[brain], family), overflowed)
    return FrameMetrics(clipped_top, clipped_bottom, step, missing)


def _floor(head: Scan, values: np.ndarray, bright: float, level: float) -> tuple[float, float]:
    """Measure `clipped_bottom` and `floor_step` from the `values` at the knots (NaN if unseen).

    The floor is the image's lowest value. `level` is the gap between the values of an 8-bit image,
    as a share of the `bright` uptake, and zero for other images.
    """
    floor, distance = float(np.nanmin(head.voxels)), outside_mm(3)

    def at_floor(region: np.ndarray) -> float:
        seen = region & np.isfinite(values)
        return float((values[seen] == floor).sum() / max(seen.sum(), 1))

    inside, scalp = at_floor(distance < -10), at_floor((distance > 8) & (distance < 14))
    # Where only negative noise was set to zero, half of the air lies above the floor.
    if at_floor((distance > 20) & (KNOTS.points()[..., 2] > 0)) > 0.85:
        first, second, third = _rise_from_floor(head, floor, bright)
        # A mask's edge can look the same once it is resampled, but masks spare the ventricles.
        is_steep = first > 0.025 and (inside > 0 or (level > 0 and scalp < 0.9))
        is_resampled = second > 0.04 and inside > 0.003
        is_rising = first <= 0.7 * second
        # A smooth image leaves the floor slowly, but without the upward curve of a blurred edge.
        is_straight = level > 0 and first > 0.23 * second and 0.45 * third < second < 0.15
        # Rounding makes steps of one level, or two in noise, but leaves the scalp above the floor.
        rounding = level * (1.5 if scalp > 0.3 and level < 0.008 else 2.5)
        if first > rounding and (is_straight or (is_rising and (is_steep or is_resampled))):
            return inside, max(first, second)
    is_thresholded = np.min(head.voxels, where=head.voxels > 0, initial=np.inf) > 0.2 * bright
    return (inside if is_thresholded else 0), 0


def _saturated(values: np.ndarray, family: Family) -> float:
    """The share of the brain's values that lie on a plateau at the top."""
    # Resampling leaves ripples on a plateau, which take a wider band.
    piled = _piled_at_top(values, 0.02)
    if family.brightest_tissue == "grey":
        return max(piled, _piled_at_top(values, 0.06))
    # Without noise, deep white matter is a plateau too: a small one, with no ripples.
    may_be_white_matter = piled <= 0.12 and _piled_at_top(values, 0.005) > 0.01
    return _piled_at_top(values, 0.002) if may_be_white_matter else piled


def _piled_at_top(values: np.ndarray, band: float) -> float:
    """The share of values in a `band` at the top, minus the share in the band below it.

    Uptake thins out towards its highest values, so this is near zero unless they were clipped.
    """
    top = np.quantile(values, 0.995)
    in_top, in_both = (values >= (1 - band) * top).mean(), (values >= (1 - 2 * band) * top).mean()
    return max(float(in_top - (in_both - in_top)), 0)


def _rise_from_floor(head: Scan, floor: float, bright: float) -> tuple[float, float, float]:
    """The medians of the first three values above the floor, along lines that enter the head.

    They are shares of `bright`. A scanner's blur lets uptake fade into the air, so they are tiny.
    Where a display window has cut off the low values, uptake leaves the floor at full slope. At
    a mask or a threshold it jumps instead, with no values just above the floor, and all are zero.
    """
    spacing, entries = head.grid.spacing, [np.empty((0, 3))]
    for axis in np.flatnonzero(spacing < 1.3 * spacing.min()):
        strides = np.maximum(np.rint(6 / spacing), 1).astype(int)
        strides[axis] = max(round(2 / spacing[axis]), 1)
        lines = np.moveaxis(head.voxels[tuple(slice(None, None, n) for n in strides)], axis, -1)
        for way in (lines, lines[..., ::-1]):
            flat = way == floor
            enters = flat[..., :-5] & flat[..., 1:-4] & flat[..., 2:-3] & ~flat[..., 3:-2]
            steps = way[..., 3:-2], way[..., 4:-1], way[..., 5:]
            entries.append(np.stack([step[enters] for step in steps], axis=1))
    rises = (np.concatenate(entries) - floor) / bright
    rises = rises[np.isfinite(rises).all(axis=1)]
    if len(rises) < 200:
        return 0, 0, 0
    first, second, third = np.median(rises, axis=0)
    if np.quantile(rises[:, 0], 0.25) > 0.65 * first:
        return 0, 0, 0
    return float(first), float(second), float(third)


def _empty_slices(frame: Scan, brain: np.ndarray, bright: float, axis: int) -> int:
    """How many slices through the brain's voxels (N, 3) are nearly empty, between full ones."""
    strides = np.maximum(np.rint(5 / frame.grid.spacing), 1).astype(int)
    strides[axis] = 1
    box = frame.voxels[tuple(map(slice, brain.min(axis=0), brain.max(axis=0) + 1, strides))]
    uptake = np.moveaxis(np.nan_to_num(box).clip(0, bright) / bright, axis, 0).mean(axis=(1, 2))
    before, after = np.maximum.accumulate(uptake), np.maximum.accumulate(uptake[::-1])[::-1]
    either_side = np.minimum(before, after)
    return int(((uptake < 0.25 * either_side) & (either_side > 0.05)).sum())
