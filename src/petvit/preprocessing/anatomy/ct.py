"""Register a CT: its head is cut out, given a PET-like contrast, and registered as a PET is."""

import numpy as np
import torch

from petvit.brain.grid import MNI
from petvit.brain.tissues import surroundings, tissues
from petvit.errors import ScanError
from petvit.preprocessing.anatomy.anatomy import Anatomy
from petvit.preprocessing.registration.image import blur, crop, reduce
from petvit.preprocessing.registration.linear import fit_affine
from petvit.preprocessing.registration.nonlinear import fit_warp
from petvit.scans.scan import Scan
from petvit.scans.sides import check_stated

# Piecewise linear maps from Hounsfield units to the fraction of each kind of matter.
_BRAIN = ([-40, 0, 40, 70, 150], [0, 0.1, 1, 1, 0])
_BONE = ([80, 300], [0, 1])
_BODY = ([-700, -200], [0, 1])


def looks_like_ct(scan: Scan) -> bool:
    """Whether it has air and soft tissue at their Hounsfield units, with little in between."""
    some = scan.voxels[::3, ::3, ::3]
    air, between, soft = np.histogram(some[np.isfinite(some)], [-1100, -900, -150, 100])[0]
    return bool(min(air, soft) > max(between, 0.02 * some.size))


def ct_anatomy(ct: Scan) -> Anatomy:
    """Register a head CT in Hounsfield units to MNI space, and estimate its tissues."""
    if not looks_like_ct(ct):
        raise ScanError("the image is not in Hounsfield units: it has no air near -1000")
    units = reduce(Scan(np.nan_to_num(ct.voxels, nan=-1000), ct.affine), 1.7)
    units = crop(units, _head_centre(units)[None], 135)
    brain, bone, body = (
        reduce(Scan(np.interp(units.voxels, *matter).astype(np.float32), units.affine), 2.6)
        for matter in (_BRAIN, _BONE, _BODY)
    )
    affine = fit_affine(brain, dark_skull=True).matrix
    check_stated(ct.stated, affine)
    warp = fit_warp(brain, affine, "anatomy")
    _check_skull(warp.resample(bone))

    # A CT shows the skull and the fluid. How the rest divides is left to the template.
    t = tissues()
    maps = [t.cortex, t.deep_grey, t.cerebellar_grey, t.white + t.cerebellar_white, t.brainstem]
    smooth = blur(torch.from_numpy(np.array(maps, np.float32)), MNI, 8).numpy()
    *maps, outside_mm = warp.pull(np.r_[smooth, [surroundings(0)[1]]], brain.grid)
    inside = (1.5 - outside_mm / 4).clip(0, 1) * body.voxels * (1 - bone.voxels)
    solid = np.minimum(inside, brain.voxels / 0.7)
    parts = [*(maps / (np.sum(maps, axis=0) + 1e-3) * solid), inside - solid, bone.voxels]
    parts.append((body.voxels - bone.voxels - inside).clip(0))
    picture = Scan(0.45 * brain.voxels + 0.1 * body.voxels + 0.9 * bone.voxels, brain.affine)
    return Anatomy(picture, warp, np.array(parts, np.float32), brain.grid)


def _check_skull(bone: np.ndarray) -> None:
    """On the MNI grid, bone must lie around the brain and not in it."""
    outside_mm, bone = surroundings(0)[1], np.nan_to_num(bone)
    around, within = bone[(outside_mm > 0) & (outside_mm < 8)], bone[outside_mm < -4]
    if around.mean() < 0.2 or within.mean() > 0.05:
        raise ScanError("no skull was found around a brain; check that it shows the whole head")


def _head_centre(ct: Scan) -> np.ndarray:
    """Where a large mass that is as dense as brain has bone around it, and none within."""
    rough = reduce(ct, 5)
    matter = torch.from_numpy(np.array([np.interp(rough.voxels, *m) for m in (_BRAIN, _BONE)]))
    (brain, within), (_, around) = (blur(matter.float(), rough.grid, mm) for mm in (50, 130))
    return rough.grid.points().reshape(-1, 3)[(brain**2 * (around - within)).argmax()]
