"""Rigid alignment of one head with itself: between frames, or from its T1 or CT to its PET."""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from petvit.errors import ScanError
from petvit.preprocessing.registration.image import Sampler

_SETTLED_MM = 0.01


@dataclass(frozen=True, eq=False)
class RigidRegistration:
    matrix: np.ndarray  # 4x4, from the points' millimetres to the image's
    explained: float  # the share of the image's variance


def fit_rigid(
    points: np.ndarray, maps: np.ndarray, image: Sampler, start: np.ndarray
) -> RigidRegistration:
    """Move `points` (N, 3) rigidly until a mix of `maps` (N, K) best explains the image there.

    `image` comes from `blurred` with `slopes`, and `start` is the initial 4x4 matrix.
    """
    matrix, maps = start, np.c_[maps, np.ones(len(maps))]
    for _ in range(40):
        moved = nib.affines.apply_affine(matrix, points)
        channels, seen = (part.numpy() for part in image(torch.from_numpy(moved).float()))
        if seen.mean() < 0.2:
            raise ScanError("the images that are to be aligned barely overlap")
        values, slopes = channels[0, seen], channels[1:, seen].T
        centre = moved.mean(axis=0)
        design = np.c_[np.cross(moved[seen] - centre, slopes), slopes, values, maps[seen]]
        gram = design.T @ design
        # Regress the maps out of the six derivatives and the image; `total` removes only the mean.
        left = gram[:7, :7] - gram[:7, 7:] @ np.linalg.lstsq(gram[7:, 7:], gram[7:, :7], 1e-9)[0]
        total = gram[:7, 6] - gram[:7, -1] * gram[6, -1] / gram[-1, -1]
        share = left[6, 6] / max(total[6], 1e-12)
        step = -np.linalg.lstsq(left[:6, :6], left[:6, 6] - share * total[:6])[0]
        turn = Rotation.from_rotvec(step[:3]).as_matrix()
        matrix = nib.affines.from_matvec(turn, centre - turn @ centre + step[3:]) @ matrix
        if np.linalg.norm(step * [70, 70, 70, 1, 1, 1]) < _SETTLED_MM:
            break
    return RigidRegistration(matrix, float(1 - share))


def nearest_rigid(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """The rigid 4x4 matrix that carries points (N, 3) closest to their partners."""
    here, there = these.mean(axis=0, dtype=float), those.mean(axis=0, dtype=float)
    turn = Rotation.align_vectors(those - there, these - here)[0].as_matrix()
    return nib.affines.from_matvec(turn, there - turn @ here)
