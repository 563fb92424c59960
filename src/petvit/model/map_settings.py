"""What a model keeps so that the maps of all its scans can be compared."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class MapSettings:
    """Where a model's evidence starts, and where the colours of its maps end.

    Attributes:
        baseline_shift: What is added to the training controls' mean features.
        limits: The ends of the colour scales: evidence in log odds per voxel, and attention as a
            multiple of the brain's mean.
    """

    baseline_shift: np.ndarray
    limits: np.ndarray


OLDER_MODELS = MapSettings(np.zeros(1, np.float32), np.array([2.4e-4, 3.0]))
"""The settings of a model that was saved without any."""
