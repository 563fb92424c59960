"""One PET made ready for fitting, and what it looks like under a warp."""

from dataclasses import dataclass, replace

import numpy as np

from petvit.errors import ScanError
from petvit.preprocessing import quality
from petvit.preprocessing.anatomy.ct import looks_like_ct
from petvit.preprocessing.bounds import within_bounds
from petvit.preprocessing.coverage import fill_edges, mark_padding
from petvit.preprocessing.faults import attenuation
from petvit.preprocessing.faults.findings import Findings
from petvit.preprocessing.intensity import Uptake
from petvit.preprocessing.motion import Realigned, realign
from petvit.preprocessing.reference import reference_region
from petvit.preprocessing.registration.image import brightness, level, reduce
from petvit.preprocessing.registration.linear import AffineFit
from petvit.preprocessing.registration.nonlinear import fit_warp
from petvit.preprocessing.registration.warp import Warp
from petvit.preprocessing.smoothing import unsmoothed
from petvit.recipe import Preprocess
from petvit.scans.scan import Frames, Scan
from petvit.scans.tracers import is_amyloid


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


@dataclass(frozen=True, eq=False)
class Checked:
    """One fit, and what its checks found."""

    result: Normalised
    measured: quality.Quality
    findings: Findings

    def cause(self, trust_pose: bool = False) -> str | None:
        """The fault that the voxels show; with `trust_pose`, even if another pose fits as well."""
        measured = replace(self.measured, pose_margin=None) if trust_pose else self.measured
        return quality.cause(measured, self.findings)

    def refused(self, reason: str) -> "Checked":
        return replace(self, result=replace(self.result, fault=reason))


@dataclass(frozen=True, eq=False)
class Pet:
    """One PET on its way through the pipeline."""

    frames: Realigned
    mean: Scan  # NaN outside the field of view
    levelled: Scan  # as registration sees it
    tracer: str
    settings: Preprocess
    smoothed_mm: float

    @classmethod
    def of(cls, pet: Scan | Frames, tracer: str, settings: Preprocess, smoothed_mm: float) -> "Pet":
        given = pet if isinstance(pet, Frames) else Frames((pet,))
        frames = realign(replace(given, scans=tuple(map(within_bounds, given.scans))))
        mean = frames.mean()
        if looks_like_ct(mean):
            raise ScanError("the image is a CT, not PET: its air is at -1000 Hounsfield units")
        bright = brightness(mean)
        mean = mark_padding(mean, bright)
        undone = smoothed_mm * settings.undo_smoothing
        levelled = level(unsmoothed(reduce(mean, 2.6), undone) if undone else mean, bright)
        return cls(frames, mean, levelled, tracer, settings, smoothed_mm)

    def refined(self, affine: AffineFit) -> Checked:
        """Fit the warp that starts from an affine, and check it."""
        tied = is_amyloid(self.tracer) and self.settings.tie_white_matter
        warp = fit_warp(self.levelled, affine.matrix, "amyloid" if tied else "any")
        return self.checked(warp, affine.margin)

    def checked(self, warp: Warp, margin: float | None, shading: float | None = None) -> Checked:
        """Resample and check the scan. Its `shading` is measured unless that is known."""
        sampled = warp.resample(self.mean)
        if len(self.frames.matrices) > 1:
            sampled = np.where(np.isnan(sampled), sampled, self.frames.average(warp.positions()))
        reference = reference_region(self.settings, self.tracer)
        measured = quality.measure(sampled, warp, margin, reference.mask)
        amyloid = is_amyloid(self.tracer)
        if shading is None:
            shading = attenuation.shading(sampled, warp, amyloid)
            if not measured.has_contrast_of(self.tracer):  # another tracer can pass for shading
                shading = min(shading, attenuation.shading(sampled, warp, not amyloid))
        findings = Findings.of(
            self.frames, self.mean, sampled, warp, reference, amyloid=amyloid, shading=shading
        )
        fault = quality.fault(measured, findings, self.tracer)
        warped = np.nan_to_num(sampled) if fault else fill_edges(sampled)
        figures = vars(measured) | findings.figures() | self.frames.figures(warp)
        return Checked(Normalised(warp, warped, figures, fault), measured, findings)
