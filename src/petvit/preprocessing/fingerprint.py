"""A fingerprint that recognises a scan however it was renamed, turned or saved again.

It records whether each of 8,192 fixed cortical voxels is brighter than its surroundings. That
detail comes from the scan's noise and from the folds of one person's cortex. It holds no uptake
value, and nothing from outside the brain.
"""

from functools import cache

import numpy as np
from scipy import ndimage

from petvit.brain.grid import MNI
from petvit.brain.tissues import tissues

BITS = 8192


def fingerprint(warped: np.ndarray) -> np.ndarray:
    """Packed bits, from an unsmoothed scan on the MNI grid."""
    detail = (MNI.smooth(warped, 3) - MNI.smooth(warped, 6)).ravel()[_voxels()]
    return np.packbits(detail > np.median(detail))


def same_scan(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """For each pair of fingerprints (rows), whether both come from one acquisition.

    A resampled copy correlates above 0.9, and different people below 0.7 even when very smooth.
    """
    return _signs(these) @ _signs(those).T / BITS > 0.82


def same_brain(these: np.ndarray, cohort: np.ndarray) -> np.ndarray:
    """For each pair, whether they share a cortex, once what the whole `cohort` shares is removed.

    Two sessions of one person correlate above 0.15, and different people below 0.05.
    """
    common = _signs(cohort).mean(axis=0)
    first, second = _signs(these) - common, _signs(cohort) - common
    lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    return first @ second.T > 0.09 * lengths


def _signs(fingerprints: np.ndarray) -> np.ndarray:
    return 2 * np.unpackbits(fingerprints, axis=1).astype(np.float32) - 1


@cache
def _voxels() -> np.ndarray:
    """Saved models depend on these: changing them changes the model format."""
    t = tissues()
    cortex = np.flatnonzero(ndimage.binary_erosion(t.brain, iterations=2) & (t.cortex > 0.3))
    return cortex[np.linspace(0, len(cortex) - 1, BITS).astype(int)]
