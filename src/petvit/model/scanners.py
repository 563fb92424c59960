"""The scanners that a model was trained on, so that `update` cannot bring in a confound."""

from dataclasses import dataclass

import numpy as np

from petvit.errors import PetvitError
from petvit.estimators.scanners import SIGNS, group_by_scanner

_ALPHA = 0.01


@dataclass(frozen=True, eq=False)
class TrainingScanners:
    """The `scanner_signs` and class of each training scan, sorted so that no row names a person."""

    signs: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, signs: np.ndarray, y: np.ndarray) -> "TrainingScanners":
        signs = signs.copy()
        signs[:, [*SIGNS].index("site")] = 0  # one cohort's site numbers mean nothing in another
        order = np.lexsort((*signs.T, y))
        return cls(signs[order], y[order])

    def joined(self, signs: np.ndarray, y: np.ndarray) -> "TrainingScanners":
        """Add scans, and raise if they make the scanner go with the label more than it did."""
        together = self.of(np.r_[self.signs, signs], np.r_[self.y, y])
        if together._p() < min(_ALPHA, self._p() / 10):
            raise PetvitError(
                "with these scans, the scanner would predict the label, and the model would learn "
                "that; add every class from each scanner, or repeat `petvit run` with all the scans"
            )
        return together

    def _p(self) -> float:
        p = group_by_scanner(self.signs, self.y, np.arange(len(self.y)), alpha=0).p
        return 1 if p is None else p
