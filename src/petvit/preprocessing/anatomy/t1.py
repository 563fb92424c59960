"""A T1: its fine warp, and its grey matter, white matter and CSF."""

import numpy as np
import torch

from petvit.preprocessing.anatomy.anatomy import Anatomy
from petvit.preprocessing.anatomy.segmentation import segment
from petvit.preprocessing.registration.dense import refine_warp
from petvit.preprocessing.registration.image import blur, brightness, crop, level, reduce
from petvit.preprocessing.registration.linear import fit_affine
from petvit.preprocessing.registration.nonlinear import fit_warp
from petvit.scans.scan import Scan
from petvit.scans.sides import check_stated


def t1_anatomy(t1: Scan) -> Anatomy:
    """Register a T1 to MNI space, and segment it."""
    rough = reduce(t1.filled(), 2.1)
    even = _evened(rough)
    affine = fit_affine(even, dark_skull=True).matrix
    check_stated(t1.stated, affine)
    warp = refine_warp(even, fit_warp(even, affine, "anatomy"))
    head = crop(rough, warp.in_brain(), 24)
    fractions = [reduce(Scan(part, head.affine), 2.6) for part in segment(head, warp)]
    picture = Scan(even.voxels / 1.25, even.affine)
    return Anatomy(picture, warp, np.stack([part.voxels for part in fractions]), fractions[0].grid)


def _evened(t1: Scan) -> Scan:
    """The T1 divided by the brightness around each voxel, which takes out most of the shading."""
    voxels = torch.from_numpy(level(t1, brightness(t1)).voxels)
    cubes, squares = blur(torch.stack([voxels**3, voxels**2]), t1.grid, 50)
    even = Scan((voxels * (squares + 0.004) / (cubes + 0.002)).numpy(), t1.affine)
    return level(even, brightness(even))
