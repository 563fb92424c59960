"""What else there is of each real head: a T1, a CT, true tissue maps, and frames that move."""

from dataclasses import replace

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks import heads
from petvit.brain.grid import Grid, read_image
from petvit.brain.tissues import brain_mask
from petvit.preprocessing.anatomy.anatomy import GREY, Part
from petvit.preprocessing.partial_volume import model_spill
from petvit.preprocessing.suvr import compute_grey_suvr
from petvit.scans.scan import Frames, Scan
from petvit.simulation.heads import Tissue
from petvit.simulation.scanner import acquire
from petvit.simulation.uptake import paint

_HOUNSFIELD = {
    Tissue.AIR: -1000,
    Tissue.WHITE: 27,
    Tissue.CEREBELLAR_WHITE: 28,
    Tissue.BRAINSTEM: 29,
    Tissue.CSF: 7,
    Tissue.SKULL: 900,
    Tissue.SOFT: 45,
}


def t1_of(name):
    return Scan(*read_image(heads.DATA / "heads" / f"{name}_T1w.nii.gz"))


def ct_of(head, rng):
    """A low-dose CT, with patches of fat in the soft tissue and noise of 8 Hounsfield units."""
    units = np.array([_HOUNSFIELD.get(tissue, 36) for tissue in Tissue], np.float32)[head.tissue]
    fat = ndimage.gaussian_filter(rng.standard_normal(units.shape), 2) > 0.01
    units[fat & (head.tissue == Tissue.SOFT)] = -90
    noise = 8 * rng.standard_normal(units.shape, dtype=np.float32)
    return Scan(head.grid.smooth(units, 2) + noise, head.grid.affine)


def elsewhere(scan, rng):
    """The scan under a header that puts it in another pose, and the matrix of that move."""
    turn = Rotation.from_rotvec(rng.normal(0, 12, 3), degrees=True).as_matrix()
    move = nib.affines.from_matvec(turn, rng.normal(0, 80, 3))
    return Scan(scan.voxels, move @ scan.affine), move


def error_mm(found, true, labels, affine):
    """The mean distance between where two 4x4 matrices put a head's brain."""
    points = Grid(labels.shape, affine).points()[labels > 0][::50]
    apart = nib.affines.apply_affine(found, points) - nib.affines.apply_affine(true, points)
    return np.linalg.norm(apart, axis=1).mean()


def image_of(name, route, rng):
    return t1_of(name) if route == "t1" else ct_of(heads.real_head(name)[0], rng)


def wasted(name, route, rng):
    """The T1 or CT with the wide ventricles and open sulci of the `severe` scans."""
    head = heads.real_head(name)[0]
    left = heads.AWKWARD["severe"][2](head, np.ones(head.grid.shape, np.float32), rng)
    if route == "t1":
        return Scan(t1_of(name).voxels * left.clip(0.22), head.grid.affine)
    return ct_of(replace(head, tissue=np.where(left < 0.5, Tissue.CSF, head.tissue)), rng)


def true_parts(name):
    """A head's labels as the fractions of each `Part`."""
    tissue = heads.real_head(name)[0].tissue
    tissue = np.where(tissue == Tissue.CEREBELLAR_WHITE, Tissue.WHITE, tissue)
    return np.array([tissue == Tissue[part.name] for part in Part], np.float32)


def recovered(name, tracer, severity, anatomies, rng):
    """Mean grey matter uptake over its true value: uncorrected, then with each anatomy's maps."""
    head = heads.real_head(name)[0]
    activity = paint(head, tracer, severity, rng)
    taken = acquire(head, activity, rng)
    scan, posed = taken.scan, Grid(head.grid.shape, taken.pose @ head.grid.affine)
    dose = scan.voxels.sum() / scan.grid.resample(activity, posed.affine, order=1).sum()
    grey = true_parts(name)[GREY].any(axis=0)
    means = [posed.resample(scan.voxels, scan.affine, order=1)[grey].mean()]
    for fitted in (each.moved(taken.pose) for each in anatomies):
        spill = model_spill(scan, fitted, taken.fwhm_mm)
        warped, other, share = (
            np.nan_to_num(fitted.warp.resample(image)) for image in (scan, spill.other, spill.grey)
        )
        means.append(compute_grey_suvr(warped, other, share, brain_mask(), 0).reference_level)
    return np.array(means) / (dose * activity[grey].mean())


def moving_frames(head, tracer, rng, noise):
    """Four frames of a head that moves some 5 mm, the true matrices, and the head's affine."""
    taken = acquire(head, activity := paint(head, tracer, 0.5 * (tracer != "fdg"), rng), rng)
    grid, centre = taken.scan.grid, taken.pose[:3, 3]
    scans, matrices = [], []
    for frame in range(4):
        turn = Rotation.from_rotvec(rng.normal(0, 2, 3) * bool(frame), degrees=True).as_matrix()
        shift = centre - turn @ centre + rng.normal(0, 2.5, 3) * bool(frame)
        matrices.append(nib.affines.from_matvec(turn, shift))
        seen = grid.smooth(
            grid.resample(activity, matrices[-1] @ taken.pose @ head.grid.affine, 1), 6
        )
        grain = grid.smooth(rng.standard_normal(grid.shape, np.float32), 4)
        scans.append(Scan(seen + noise * np.sqrt(seen) * grain / grain.std(), grid.affine))
    return Frames(tuple(scans), (0.1, 0.2, 0.3, 0.4)), matrices, taken.pose @ head.grid.affine
