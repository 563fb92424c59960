"""Tracer uptake by tissue, in health and disease."""

import numpy as np

from petvit.scans.tracers import is_amyloid
from petvit.simulation.heads import Head, Tissue, smooth_noise

# FDG relative to cortex, and amyloid tracers relative to cerebellar grey matter.
_UPTAKE = {
    Tissue.AIR: (0.0, 0.0),
    Tissue.CORTEX: (1.0, 1.05),
    Tissue.DEEP_GREY: (1.05, 1.3),
    Tissue.WHITE: (0.27, 2.1),
    Tissue.CEREBELLAR_GREY: (0.85, 1.0),
    Tissue.CEREBELLAR_WHITE: (0.3, 2.0),
    Tissue.BRAINSTEM: (0.5, 2.1),
    Tissue.CSF: (0.02, 0.08),
    Tissue.SKULL: (0.05, 0.4),
    Tissue.SOFT: (0.14, 0.7),
}


def paint(head: Head, tracer: str, severity: float, rng: np.random.Generator) -> np.ndarray:
    """True activity on the head's grid, before a scanner blurs it.

    For FDG, `severity` is the share of uptake that the vulnerable cortex loses. For amyloid
    tracers it is the share that the whole cortex gains, and deep grey matter gains half as much.
    Every call draws its own tissue levels, scalp uptake and slow regional variation.
    """
    amyloid = is_amyloid(tracer)
    levels = np.array([_UPTAKE[tissue][amyloid] for tissue in Tissue], np.float32)
    levels *= rng.normal(1, 0.03, len(levels))
    levels[[Tissue.SKULL, Tissue.SOFT]] *= rng.uniform(0.5, 1.7) * rng.uniform(0.8, 1.2, 2)
    if amyloid:
        levels[[Tissue.CORTEX, Tissue.DEEP_GREY]] *= (1 + severity, 1 + severity / 2)
    activity = levels[head.tissue]
    if not amyloid:
        activity[head.vulnerable] *= 1 - severity
    return activity * (1 + 0.03 * smooth_noise(activity.shape, 12, rng))
