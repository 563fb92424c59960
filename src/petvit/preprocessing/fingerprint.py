"""A fingerprint that recognises a scan, and a brain, however it was renamed, turned or saved again.

It has two parts, and neither holds an uptake value or anything of the face:

- grain: whether each of 8,192 cortical voxels is brighter than its surroundings, which comes from
  the scan's noise and the person's folds;
- shape: how the warp stretches the template, every 18 mm. This also tells people apart on amyloid
  PET, where the folds barely show.

Saved models depend on every detail here: a change is a change of the model format.
"""

from functools import cache

import numpy as np
from scipy import ndimage

from petvit.brain.grid import MNI
from petvit.brain.tissues import tissues
from petvit.preprocessing.registration.warp import Warp

_BITS = 8192
_ROWS = 1000  # compared at a time, to bound the memory


def fingerprint(warped: np.ndarray, warp: Warp) -> np.ndarray:
    """Bytes, from an unsmoothed scan on the MNI grid and the warp that put it there."""
    detail = (MNI.smooth(warped, 3) - MNI.smooth(warped, 6)).ravel()[_voxels()]
    slopes = warp.slopes()[::3, ::3, ::3][shape_points()]
    strain = (slopes.mT @ slopes)[:, *np.triu_indices(3)]  # the same in any pose
    shape = np.rint(128 + 200 * (strain - strain.mean(axis=0))).clip(0, 255).astype(np.uint8)
    return np.r_[np.packbits(detail > np.median(detail)), shape.ravel()]


def same_scan(these: np.ndarray, those: np.ndarray, cohort: np.ndarray) -> np.ndarray:
    """A mask (these, those) of the pairs of fingerprints that come from one acquisition.

    Each argument has a fingerprint per row. Very smooth scans all have a similar grain, so a pair
    must also be alike in how it differs from the mean of the `cohort`.
    """
    first, second = grain_of(these), grain_of(those)
    centre, same = grain_of(cohort).mean(axis=0), np.zeros((len(these), len(those)), bool)
    for rows in (slice(at, at + _ROWS) for at in range(0, len(these), _ROWS)):
        plain = first[rows] @ second.T / _BITS
        near = (plain > 0.82).any(axis=0)
        own = _cosines(first[rows], second[near], centre) > 0.45
        same[rows, near] = (plain[:, near] > 0.985) | ((plain[:, near] > 0.82) & own)
    return same


def grain_of(fingerprints: np.ndarray) -> np.ndarray:
    """The grain of each fingerprint, as a row of 1 and -1."""
    return 2 * np.unpackbits(fingerprints[:, : _BITS // 8], axis=1).astype(np.float32) - 1


def shape_of(fingerprints: np.ndarray) -> np.ndarray:
    """A row for each fingerprint: six strains at each of the `shape_points`."""
    return fingerprints[:, _BITS // 8 :].astype(np.float32)


def shape_points() -> np.ndarray:
    """A mask of the brain on an 18 mm grid."""
    return tissues().brain[::9, ::9, ::9]


def _cosines(first: np.ndarray, second: np.ndarray, centre: np.ndarray) -> np.ndarray:
    first, second = first - centre, second - centre
    lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    return first @ second.T / (lengths + 1e-9)


@cache
def _voxels() -> np.ndarray:
    t = tissues()
    cortex = np.flatnonzero(ndimage.binary_erosion(t.brain, iterations=2) & (t.cortex > 0.3))
    return cortex[np.linspace(0, len(cortex) - 1, _BITS).astype(int)]
