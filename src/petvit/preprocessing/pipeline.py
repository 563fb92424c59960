"""The steps from a native scan to an MNI volume, in order."""

from dataclasses import dataclass

import numpy as np

from petvit.preprocessing import quality
from petvit.preprocessing.coverage import fill_edges, mark_padding
from petvit.preprocessing.intensity import amyloid_load, uptake_ratios
from petvit.preprocessing.registration.image import brightness, level
from petvit.preprocessing.registration.linear import fit_affine
from petvit.preprocessing.registration.nonlinear import fit_warp
from petvit.preprocessing.registration.warp import KNOTS, Warp
from petvit.recipe import Preprocess
from petvit.scans.scan import Scan

VERSION = 1
"""Part of every cache key. Raise it with any change to what `normalise` returns."""


@dataclass(frozen=True, eq=False)
class Normalised:
    """A fitted scan. If the fit failed its checks, `fault` says why and there is no `volume`."""

    warp: Warp
    warped: np.ndarray  # the whole head on the MNI grid, unsmoothed, in the scan's units
    figures: dict[str, float | None]
    fault: str | None
    volume: np.ndarray | None


def normalise(
    scan: Scan, tracer: str, settings: Preprocess, smoothed_mm: float = 0, in_mni: bool = False
) -> Normalised:
    """Give a scan what it still needs, having been `smoothed_mm` or put `in_mni` space before."""
    bright = brightness(scan)
    scan = mark_padding(scan, bright)
    warp, margin = Warp(KNOTS.points()), None
    if not in_mni:
        levelled = level(scan, bright)
        affine = fit_affine(levelled)
        warp, margin = fit_warp(levelled, affine.matrix), affine.margin
    sampled = warp.resample(scan)
    measured = quality.measure(sampled, warp, margin)
    if fault := quality.fault(measured, tracer):
        return Normalised(warp, np.nan_to_num(sampled), vars(measured), fault, None)
    warped = fill_edges(sampled)
    remaining_mm = np.sqrt(max(settings.smoothing_mm**2 - smoothed_mm**2, 0))
    volume = uptake_ratios(warped, tracer, remaining_mm)
    return Normalised(warp, warped, vars(measured) | amyloid_load(warped, tracer), None, volume)
