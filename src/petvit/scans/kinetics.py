"""Tell from the voxels whether frames show a tracer's early delivery or its late uptake.

Late frames differ too, by noise, head motion, decay and a slow washout. None of those counts.
"""

import numpy as np
from scipy import ndimage
from scipy.optimize import approx_fprime, least_squares
from scipy.spatial.transform import Rotation

from petvit.scans.scan import Frames, Scan
from petvit.tracers import TRACERS

_BLOCK_MM = 6
# The least `contrast_change` that shows early frames, and that which shows another scan.
_EARLY_CHANGE, _OTHER_SCAN_CHANGE = 0.08, 0.035
_UNSETTLED_CHANGE = 0.05  # late uptake changes less than this in half an hour
_STEADY_TOTALS = 1.2  # the largest frame over the smallest
_NEARLY_EMPTY = 0.1  # of the largest frame
_LATE_RISE, _LATE_WASHOUT = 0.01, 0.012  # the most that late uptake changes in a minute


def frames_differ(frames: Frames) -> bool:
    """Whether the total counts change, either from almost nothing or along with the contrast."""
    totals = _totals(frames)
    if totals.max() < _STEADY_TOTALS * totals.min():
        return False
    if totals[0] < _NEARLY_EMPTY * totals.max():
        return True
    last = len(totals) - 1
    extremes = {0, int(totals.argmax()), int(totals.argmin())} - {last}
    changes = (contrast_change(frames.scans[at], frames.scans[last]) for at in extremes)
    return any(change > _EARLY_CHANGE for change in changes)


def are_settled(frames: Frames) -> bool:
    """Whether frames of unknown times can all be late ones, even if each has its own scale."""
    first, last = frames.scans[0], frames.scans[-1]
    return not frames_differ(frames) and contrast_change(first, last) <= _UNSETTLED_CHANGE


def totals_change_quickly(frames: Frames, minutes: float, tracer: str) -> bool:
    """Whether the counts of a scan of so many `minutes` change faster than late uptake can."""
    totals, weights = _totals(frames), np.array(frames.weights)
    middles = (np.cumsum(weights) - weights / 2) * minutes
    elapsed = middles[None] - middles[:, None]
    change = np.log(totals[None] / totals[:, None])
    fall = _LATE_WASHOUT + 60 * np.log(2) / TRACERS[tracer].half_life_s
    too_quick = (change > 0.1 + _LATE_RISE * elapsed) | (change < -0.1 - fall * elapsed)
    return bool((too_quick & (elapsed > 0)).any())


def look_unlike(first: Scan, second: Scan) -> bool:
    """Whether two images on one grid differ by more than scale, noise and head motion."""
    return contrast_change(first, second) > _OTHER_SCAN_CHANGE


def contrast_change(first: Scan, second: Scan) -> float:
    """The typical difference after alignment and scaling, as a share of the head's mean uptake."""
    blocks = np.maximum(np.rint(_BLOCK_MM / first.grid.spacing), 1).astype(int)
    spacing = first.grid.spacing * blocks
    moving, fixed = (block_means(scan.filled().voxels, blocks) for scan in (first, second))
    blurred = [ndimage.gaussian_filter(image, 6 / spacing) for image in (moving, fixed)]
    smooth = blurred[1]
    # Exact zeros may be padding, where an earlier realignment has moved the field of view.
    head = smooth > 0.25 * np.percentile(smooth[smooth >= smooth.mean()], 90)
    head &= ~ndimage.binary_dilation(fixed == 0)
    measured = ~ndimage.binary_dilation(moving == 0)
    points = np.argwhere(head) * spacing
    if len(points) < 100:
        return 0.0
    centre = points.mean(axis=0)

    def indices(pose: np.ndarray) -> np.ndarray:
        moved = Rotation.from_rotvec(pose[:3] / 70).apply(points - centre) + centre + pose[3:]
        return (moved / spacing).T

    def differences(pose: np.ndarray, images: list[np.ndarray]) -> np.ndarray:
        values = ndimage.map_coordinates(images[0], indices(pose), order=1, mode="nearest")[seen]
        target = images[1][head][seen]
        return values / max(values.mean(), 1e-30) - target / target.mean()

    pose = np.zeros(6)
    for _ in range(2):  # the second time, without what has moved out of view
        seen = ndimage.map_coordinates(measured, indices(pose), order=0)
        if seen.mean() < 0.3:
            return np.inf
        pose = least_squares(
            lambda pose: differences(pose, blurred),
            pose,
            lambda pose: approx_fprime(pose, differences, 0.5, blurred),
            loss="soft_l1",
            f_scale=0.1,
            ftol=1e-3,
            max_nfev=12,
        ).x
    inside = differences(pose, [moving, fixed])
    cap = np.percentile(abs(inside), 80)  # or a few blocks at the edge of the view would decide
    inside = inside.clip(-cap, cap)
    left = np.zeros(fixed.shape)
    left[tuple(np.argwhere(head)[seen].T)] = inside - inside.mean()
    # Noise is nearly independent two blocks apart, so products of differences there leave it out.
    shared = np.mean([(left * np.roll(left, 2, axis)).sum() for axis in range(3)])
    return float(np.sqrt(max(shared - 0.1 * (left**2).sum(), 0) / len(inside)))


def block_means(voxels: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """The means of blocks of voxels. Those at the far edges may be smaller than the rest."""
    for axis, size in enumerate(blocks):
        edges = np.arange(0, voxels.shape[axis], size)
        counts = np.diff(edges, append=voxels.shape[axis])
        voxels = np.add.reduceat(voxels, edges, axis, float)
        voxels /= counts.reshape(-1, *[1] * (2 - axis))
    return voxels


def _totals(frames: Frames) -> np.ndarray:
    totals = np.array([scan.filled().voxels.sum(dtype=float) for scan in frames.scans])
    return totals.clip(max(totals.max() * 1e-6, 1e-300))
