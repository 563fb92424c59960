"""The transform from MNI space to a scan."""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
import torch

from petvit.brain.grid import MNI
from petvit.preprocessing.registration.image import Sampler
from petvit.scans.scan import Scan

KNOTS = MNI.every(3)
"""A 6 mm grid with the same corners as the MNI grid."""


@dataclass(frozen=True, eq=False)
class Warp:
    """Where each knot lies in the scan's RAS millimetres, shaped (*KNOTS.shape, 3).

    It is linear between knots, as in ITK, so other tools reproduce petvit's image from it.
    """

    knots: np.ndarray

    def positions(self) -> np.ndarray:
        """Where each MNI voxel lies in the scan."""
        knots = torch.from_numpy(self.knots).permute(3, 0, 1, 2)[None]
        full = torch.nn.functional.interpolate(
            knots, MNI.shape, mode="trilinear", align_corners=True
        )
        return full[0].permute(1, 2, 3, 0).numpy()

    def resample(self, scan: Scan) -> np.ndarray:
        """The scan on the MNI grid, NaN where it has no data."""
        (values,), seen = Sampler.of(scan.voxels[None], scan.grid)(
            torch.from_numpy(self.positions())
        )
        return values.masked_fill(~seen, np.nan).numpy()

    def slopes(self) -> np.ndarray:
        """At each knot, the 3x3 derivative of the scan's millimetres by MNI millimetres."""
        by_index = np.stack(np.gradient(self.knots, axis=(0, 1, 2)), axis=-1)
        return by_index @ np.linalg.inv(KNOTS.affine[:3, :3])

    def jacobians(self) -> np.ndarray:
        """The scan's volume per unit of MNI volume, at each knot. Negative means mirrored."""
        return np.linalg.det(self.slopes())

    def to_itk(self) -> nib.Nifti1Image:
        """A displacement field as ANTs and SimpleITK read it: five axes, vectors in LPS."""
        vectors = (self.knots - KNOTS.points()) * np.array([-1, -1, 1], np.float32)
        image = KNOTS.image(vectors[:, :, :, None, :])
        image.header.set_intent("vector")
        return image
