"""From a warped scan to uptake ratios."""

import numpy as np

from petvit.brain.atlas import centiloid_voi
from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask
from petvit.scans.tracers import is_amyloid

# Slope and intercept from cortical SUVR; docs/preprocessing.md gives the sources.
_CENTILOID = {
    "fbb": (153.4, -154.9),
    "fbp": (175.4, -182.3),
    "flutemetamol": (121.42, -121.16),
    "pib": (93.7, -94.6),
}


def reference_region(tracer: str) -> tuple[str, np.ndarray]:
    """The name and mask of the region that uptake is divided by."""
    if is_amyloid(tracer):
        return "whole cerebellum", centiloid_voi("WhlCbl")
    return "whole brain", brain_mask()


def uptake_ratios(warped: np.ndarray, tracer: str, fwhm_mm: float) -> np.ndarray:
    """Strip the skull, smooth, and divide by the reference region. Zero outside the brain."""
    volume = MNI.smooth(warped * brain_mask(), fwhm_mm) * brain_mask()
    return volume / volume[reference_region(tracer)[1]].mean()


def amyloid_load(warped: np.ndarray, tracer: str) -> dict[str, float]:
    """Cortical SUVR and its Centiloid estimate, from the unsmoothed scan. Empty for FDG."""
    if not is_amyloid(tracer):
        return {}
    suvr = float(warped[centiloid_voi("ctx")].mean() / warped[centiloid_voi("WhlCbl")].mean())
    slope, intercept = _CENTILOID[tracer]
    return {"cortical_suvr": suvr, "centiloid": slope * suvr + intercept}
