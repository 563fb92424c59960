"""The steps from a native scan to an MNI volume, in order."""

from dataclasses import dataclass, replace

import numpy as np

from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask
from petvit.errors import ScanError, blaming
from petvit.preprocessing import quality
from petvit.preprocessing.anatomy.agreement import agreement, disagreement
from petvit.preprocessing.anatomy.anatomy import GREY, Anatomy, Part, align
from petvit.preprocessing.anatomy.ct import ct_anatomy, looks_like_ct
from petvit.preprocessing.anatomy.t1 import t1_anatomy
from petvit.preprocessing.coverage import fill_edges, mark_padding
from petvit.preprocessing.fingerprint import fingerprint
from petvit.preprocessing.intensity import Uptake, amyloid_load, grey_uptake_ratios, uptake_ratios
from petvit.preprocessing.motion import Realigned, realign
from petvit.preprocessing.partial_volume import model_spill
from petvit.preprocessing.reference import reference_region
from petvit.preprocessing.registration.image import brightness, level, reduce
from petvit.preprocessing.registration.linear import fit_affine
from petvit.preprocessing.registration.nonlinear import fit_warp
from petvit.preprocessing.registration.warp import KNOTS, Warp
from petvit.preprocessing.smoothing import unsmoothed
from petvit.recipe import Preprocess
from petvit.scans.scan import Frames, Scan
from petvit.scans.sides import check_stated
from petvit.scans.tracers import is_amyloid

VERSION = 2
"""Part of every cache key. Raise it with any change to what `normalise` returns."""


@dataclass(frozen=True, eq=False)
class Normalised:
    """A fitted scan. If the fit failed its checks, `fault` says why and there is no `uptake`."""

    warp: Warp
    warped: np.ndarray  # the whole head on the MNI grid, unsmoothed, in the scan's units
    figures: dict[str, float | None]
    fault: str | None
    anatomy: np.ndarray | None = None  # the T1 or CT under the same warp
    uptake: Uptake | None = None
    tissue_maps: dict[str, np.ndarray] | None = None  # a T1's GM, WM and CSF, under the same warp
    fingerprint: np.ndarray | None = None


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
    head = _Pet.of(pet, tracer, settings, smoothed_mm)
    alone = head.checked(Warp(KNOTS.points()), None) if in_mni else head.fit()
    if alone.fault:
        return alone
    anatomies, figures = dict[str, Anatomy](), dict[str, float]()
    for name, image, analyse in (("ct", ct, ct_anatomy), ("t1", t1, t1_anatomy)):
        if image:
            with blaming(name.upper()):
                anatomy = analyse(image)
                anatomies[name] = anatomy.moved(align(anatomy, head.levelled, alone.warp))
            figures |= agreement(alone.warped, alone.warp, name, anatomies[name])
    result = alone
    if not in_mni and settings.route != "pet":
        result = head.checked(anatomies[settings.route].warp, alone.figures["pose_margin"])
    result = replace(result, figures=result.figures | figures)
    if shown := anatomies.get(settings.route, anatomies.get("t1")):
        result = replace(result, anatomy=np.nan_to_num(result.warp.resample(shown.image)))
    if fault := disagreement(figures) or result.fault:
        return replace(result, fault=fault)
    # From the PET alone under every route, so that a model knows its scans however they come.
    result = replace(result, fingerprint=fingerprint(alone.warped, alone.warp))
    return _quantified(head, result, anatomies.get("t1"))


@dataclass(frozen=True, eq=False)
class _Pet:
    """One PET on its way through the pipeline."""

    frames: Realigned
    mean: Scan  # NaN outside the field of view
    levelled: Scan  # as registration sees it
    tracer: str
    settings: Preprocess
    smoothed_mm: float

    @classmethod
    def of(
        cls, pet: Scan | Frames, tracer: str, settings: Preprocess, smoothed_mm: float
    ) -> "_Pet":
        frames = realign(pet if isinstance(pet, Frames) else Frames((pet,)))
        mean = frames.mean()
        if looks_like_ct(mean):
            raise ScanError("the image is a CT, not PET: its air is at -1000 Hounsfield units")
        bright = brightness(mean)
        mean = mark_padding(mean, bright)
        undone = smoothed_mm * settings.undo_smoothing
        levelled = level(unsmoothed(reduce(mean, 2.6), undone) if undone else mean, bright)
        return cls(frames, mean, levelled, tracer, settings, smoothed_mm)

    def fit(self) -> Normalised:
        """The fit of the PET alone. One that fails its checks is tried from many more starts."""
        tied = is_amyloid(self.tracer) and self.settings.tie_white_matter
        for thorough in (False, True):
            affine = fit_affine(self.levelled, thorough)
            warp = fit_warp(self.levelled, affine.matrix, "amyloid" if tied else "any")
            result = self.checked(warp, affine.margin)
            if not result.fault:
                check_stated(self.frames.frames.scans[0].stated, affine.matrix)
            if not result.fault or affine.thorough:
                break
        return result

    def checked(self, warp: Warp, margin: float | None) -> Normalised:
        sampled = warp.resample(self.mean)
        if len(self.frames.matrices) > 1:
            sampled = np.where(np.isnan(sampled), sampled, self.frames.average(warp.positions()))
        reference = reference_region(self.settings, self.tracer).mask
        measured = quality.measure(sampled, warp, margin, reference)
        fault = quality.fault(measured, self.tracer)
        warped = np.nan_to_num(sampled) if fault else fill_edges(sampled)
        return Normalised(warp, warped, vars(measured) | self.frames.figures(warp), fault)


def _quantified(pet: _Pet, fitted: Normalised, t1: Anatomy | None) -> Normalised:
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
