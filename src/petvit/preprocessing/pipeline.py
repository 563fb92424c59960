"""The steps from a native scan to an MNI volume, in order."""

from dataclasses import replace

import numpy as np

from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask
from petvit.errors import blaming
from petvit.preprocessing.anatomy.agreement import agreement, disagreement
from petvit.preprocessing.anatomy.anatomy import GREY, Anatomy, Part, align
from petvit.preprocessing.anatomy.ct import ct_anatomy
from petvit.preprocessing.anatomy.t1 import t1_anatomy
from petvit.preprocessing.attempts import check_in_mni, register_pet
from petvit.preprocessing.bounds import within_bounds
from petvit.preprocessing.centiloid import centiloid_metrics
from petvit.preprocessing.fingerprint import fingerprint
from petvit.preprocessing.partial_volume import model_spill
from petvit.preprocessing.pet import Normalised, Pet
from petvit.preprocessing.reference import reference_region
from petvit.preprocessing.smoothing import unsmoothed
from petvit.preprocessing.suvr import compute_grey_suvr, compute_suvr
from petvit.recipe import Preprocess
from petvit.scans.scan import Frames, Scan

VERSION = 3
"""Part of every cache key. Raise it with any change to how a scan is read, fitted or checked."""


def normalise(
    pet: Scan | Frames,
    tracer: str,
    settings: Preprocess,
    smoothed_mm: float = 0,
    in_mni: bool = False,
    *,
    t1: Scan | None = None,
    ct: Scan | None = None,
) -> Normalised:
    """Give a scan what it still needs, having been `smoothed_mm` or put `in_mni` space before."""
    head = Pet.of(pet, tracer, settings, smoothed_mm)
    alone = check_in_mni(head) if in_mni else register_pet(head)
    if alone.qc_failure:
        return alone
    anatomies, qc_metrics = dict[str, Anatomy](), dict[str, float]()
    for name, image, analyse in (("ct", ct, ct_anatomy), ("t1", t1, t1_anatomy)):
        if image:
            with blaming(name.upper()):
                anatomy = analyse(within_bounds(image))
                anatomies[name] = anatomy.moved(align(anatomy, head.levelled, alone.warp))
            qc_metrics |= agreement(alone.warped, alone.warp, name, anatomies[name])
    result = alone
    if not in_mni and settings.route != "pet":
        margin, shading = alone.qc_metrics["pose_margin"], alone.qc_metrics["attenuation"]
        result = head.checked(anatomies[settings.route].warp, margin, shading).result
    result = replace(result, qc_metrics=result.qc_metrics | qc_metrics)
    if shown := anatomies.get(settings.route, anatomies.get("t1")):
        result = replace(result, anatomy=np.nan_to_num(result.warp.resample(shown.image)))
    if qc_failure := disagreement(qc_metrics) or result.qc_failure:
        return replace(result, qc_failure=qc_failure)
    # From the PET alone under every route, so that a model knows its scans however they come.
    result = replace(result, fingerprint=fingerprint(alone.warped, alone.warp))
    return _quantified(head, result, anatomies.get("t1"))


def _quantified(pet: Pet, fitted: Normalised, t1: Anatomy | None) -> Normalised:
    settings, warp, sharp = pet.settings, fitted.warp, fitted.warped
    reference = reference_region(settings, pet.tracer).mask
    remaining_mm = after_mm = np.sqrt(max(settings.smoothing_mm**2 - pet.smoothed_mm**2, 0))
    if settings.undo_smoothing and pet.smoothed_mm:
        stretch = (brain_mask().sum() * 8 / 1000 / (fitted.qc_metrics["brain_ml"] or 1)) ** (1 / 3)
        sharp = unsmoothed(Scan(sharp, MNI.affine), pet.smoothed_mm * stretch).voxels
        after_mm = max(settings.smoothing_mm, pet.smoothed_mm)

    def carried(scan: Scan) -> np.ndarray:
        return np.nan_to_num(warp.resample(scan))

    if t1 and settings.pvc:
        spill = model_spill(pet.mean, t1, np.hypot(settings.psf_mm, pet.smoothed_mm))
        other, grey = carried(spill.other), carried(spill.grey)
        suvr = compute_grey_suvr(fitted.warped, other, grey, reference, remaining_mm)
    else:
        suvr = compute_suvr(sharp, reference, after_mm)
    qc_metrics, maps = fitted.qc_metrics | centiloid_metrics(sharp, pet.tracer), None
    qc_metrics["reference_level"] = suvr.reference_level
    if t1:
        white = t1.parts[Part.WHITE] + t1.parts[Part.BRAINSTEM]
        native = {"GM": t1.parts[GREY].sum(axis=0), "WM": white, "CSF": t1.parts[Part.CSF]}
        maps = {name: carried(Scan(part, t1.grid.affine)) for name, part in native.items()}
        ml = abs(np.linalg.det(t1.grid.affine)) / 1000
        qc_metrics |= {
            f"{name.lower()}_ml": float(part.sum() * ml) for name, part in native.items()
        }
    return replace(fitted, qc_metrics=qc_metrics, suvr=suvr, tissue_maps=maps)
