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
from petvit.preprocessing.attempts import as_it_lies, best_fit
from petvit.preprocessing.bounds import within_bounds
from petvit.preprocessing.fingerprint import fingerprint
from petvit.preprocessing.intensity import amyloid_load, grey_uptake_ratios, uptake_ratios
from petvit.preprocessing.partial_volume import model_spill
from petvit.preprocessing.pet import Normalised, Pet
from petvit.preprocessing.reference import reference_region
from petvit.preprocessing.smoothing import unsmoothed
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
    alone = as_it_lies(head) if in_mni else best_fit(head)
    if alone.fault:
        return alone
    anatomies, figures = dict[str, Anatomy](), dict[str, float]()
    for name, image, analyse in (("ct", ct, ct_anatomy), ("t1", t1, t1_anatomy)):
        if image:
            with blaming(name.upper()):
                anatomy = analyse(within_bounds(image))
                anatomies[name] = anatomy.moved(align(anatomy, head.levelled, alone.warp))
            figures |= agreement(alone.warped, alone.warp, name, anatomies[name])
    result = alone
    if not in_mni and settings.route != "pet":
        margin, shading = alone.figures["pose_margin"], alone.figures["attenuation"]
        result = head.checked(anatomies[settings.route].warp, margin, shading).result
    result = replace(result, figures=result.figures | figures)
    if shown := anatomies.get(settings.route, anatomies.get("t1")):
        result = replace(result, anatomy=np.nan_to_num(result.warp.resample(shown.image)))
    if fault := disagreement(figures) or result.fault:
        return replace(result, fault=fault)
    # From the PET alone under every route, so that a model knows its scans however they come.
    result = replace(result, fingerprint=fingerprint(alone.warped, alone.warp))
    return _quantified(head, result, anatomies.get("t1"))


def _quantified(pet: Pet, fitted: Normalised, t1: Anatomy | None) -> Normalised:
    settings, warp, sharp = pet.settings, fitted.warp, fitted.warped
    reference = reference_region(settings, pet.tracer).mask
    remaining_mm = after_mm = np.sqrt(max(settings.smoothing_mm**2 - pet.smoothed_mm**2, 0))
    if settings.undo_smoothing and pet.smoothed_mm:
        stretch = (brain_mask().sum() * 8 / 1000 / (fitted.figures["brain_ml"] or 1)) ** (1 / 3)
        sharp = unsmoothed(Scan(sharp, MNI.affine), pet.smoothed_mm * stretch).voxels
        after_mm = max(settings.smoothing_mm, pet.smoothed_mm)

    def carried(scan: Scan) -> np.ndarray:
        return np.nan_to_num(warp.resample(scan))

    if t1 and settings.pvc:
        spill = model_spill(pet.mean, t1, np.hypot(settings.psf_mm, pet.smoothed_mm))
        other, grey = carried(spill.other), carried(spill.grey)
        uptake = grey_uptake_ratios(fitted.warped, other, grey, reference, remaining_mm)
    else:
        uptake = uptake_ratios(sharp, reference, after_mm)
    figures, maps = fitted.figures | amyloid_load(sharp, pet.tracer), None
    figures["reference_level"] = uptake.reference_level
    if t1:
        white = t1.parts[Part.WHITE] + t1.parts[Part.BRAINSTEM]
        native = {"GM": t1.parts[GREY].sum(axis=0), "WM": white, "CSF": t1.parts[Part.CSF]}
        maps = {name: carried(Scan(part, t1.grid.affine)) for name, part in native.items()}
        ml = abs(np.linalg.det(t1.grid.affine)) / 1000
        figures |= {f"{name.lower()}_ml": float(part.sum() * ml) for name, part in native.items()}
    return replace(fitted, figures=figures, uptake=uptake, tissue_maps=maps)
