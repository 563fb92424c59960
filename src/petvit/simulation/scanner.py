"""A PET scanner: a head is posed in its field of view, blurred, and counted with noise."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from petvit.brain.grid import Grid
from petvit.scans.scan import Scan
from petvit.simulation.heads import Head, Tissue

_SHAPE = (112, 128, 81)
_SPACING = np.array([-2.1, 2.1, 2.4])


@dataclass(frozen=True, eq=False)
class Acquisition:
    """A scan and its truth. `pose` carries the head's millimetres to the scan's."""

    scan: Scan
    pose: np.ndarray
    fwhm_mm: float
    noise: float


def acquire(head: Head, activity: np.ndarray, rng: np.random.Generator) -> Acquisition:
    """Scan an `activity` image on the head's grid, in a random pose, resolution, noise and dose."""
    brain = (head.tissue >= Tissue.CORTEX) & (head.tissue <= Tissue.BRAINSTEM)
    centre = (head.grid.affine @ [*np.argwhere(brain).mean(axis=0), 1])[:3]
    origin = rng.normal(0, 40, 3)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", rng.normal(0, [9, 4, 5]), degrees=True).as_matrix()
    pose[:3, 3] = origin + rng.uniform(-8, 8, 3) + [0, -4, 6] - pose[:3, :3] @ centre

    affine = np.diag([*_SPACING, 1])
    affine[:3, 3] = origin - _SPACING * (np.array(_SHAPE) - 1) / 2
    grid = Grid(_SHAPE, affine)
    fwhm, noise = rng.uniform(5, 7.5), rng.uniform(0.05, 0.11)
    clean = grid.smooth(grid.resample(activity, pose @ head.grid.affine, order=1), fwhm)

    # Counting noise grows with the root of the activity, and reconstruction makes it blotchy.
    level = activity[brain].mean()
    grain = grid.smooth(rng.standard_normal(_SHAPE, dtype=np.float32), 4)
    noisy = clean + noise * np.sqrt(clean * level) * grain / grain.std()
    voxels = np.clip(noisy, 0, None) * (rng.uniform(4000, 12000) / level)
    return Acquisition(Scan(voxels.astype(np.float32), affine), pose, fwhm, noise)
