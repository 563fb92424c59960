"""The feature block of the brain's SUVR at every 4 mm."""

import numpy as np

from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask
from petvit.features.block import ImageBlock
from petvit.preprocessing.suvr import SuvrImage


def spread(amounts: np.ndarray, points: np.ndarray, step: int) -> np.ndarray:
    """Share `amounts` among the brain's voxels near their points, keeping the sum.

    `points` is a mask of `MNI.every(step)` that lies inside the brain.
    """
    fwhm_mm, coarse = 3 * step, (slice(None, None, step),) * 3
    within_reach = MNI.smooth(brain_mask(), fwhm_mm)[coarse][points]
    peaks = np.zeros(MNI.shape, np.float32)
    peaks[coarse][points] = amounts / within_reach
    return MNI.smooth(peaks, fwhm_mm) * brain_mask()


def voxel_points() -> np.ndarray:
    """The mask of `MNI.every(2)` that the block covers."""
    return brain_mask()[::2, ::2, ::2]


def _voxels(suvr: SuvrImage, *_: object) -> np.ndarray:
    return suvr.volume[::2, ::2, ::2][voxel_points()].astype(np.float16)


VOXELS = ImageBlock("4 mm voxels", _voxels, lambda amounts: spread(amounts, voxel_points(), 2))
