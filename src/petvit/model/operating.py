"""Where a model of two classes draws its line, and for which population."""

from dataclasses import dataclass, replace

import numpy as np

from petvit.errors import PetvitError
from petvit.evaluation.scores import Predictions


@dataclass(frozen=True)
class OperatingPoint:
    """What `predict` was asked for. What is None stays as it was in training.

    Attributes:
        sensitivity: The least that the training study's held-out scans are to reach.
        specificity: Likewise.
        prevalence: The positive class's share of the population.
    """

    sensitivity: float | None = None
    specificity: float | None = None
    prevalence: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None or 0 < value < 1 or (value == 1 and name != "prevalence"):
                continue
            raise PetvitError(f"--{name} is {value:g}; give a share between 0 and 1, such as 0.9")
        if self.sensitivity and self.specificity:
            raise PetvitError("give --sensitivity or --specificity, since each fixes the other")

    @property
    def target(self) -> str:
        """The metric that fixes the threshold; empty if none does."""
        return "sensitivity" if self.sensitivity else "specificity" if self.specificity else ""

    def threshold(self, held_out: Predictions) -> float:
        """Return the threshold that just reaches the target on the `held_out` predictions.

        It lies midway between the last scan that must be right and the next one.
        """
        p = held_out.probabilities[:, 1]
        if self.sensitivity:
            last = -_quantile(-p[held_out.y == 1], self.sensitivity)
            return float((last + p[p < last].max(initial=0)) / 2)
        last = _quantile(p[held_out.y == 0], self.specificity or 1)
        return float((last + p[p > last].min(initial=1)) / 2)


def anonymous(predictions: Predictions) -> Predictions:
    """Return the `predictions` without names, folds or the cohort's order, to be saved."""
    ranked = predictions.take(np.argsort(predictions.probabilities[:, -1], kind="stable"))
    _, first, person = np.unique(ranked.groups, return_index=True, return_inverse=True)
    return replace(ranked, groups=first[person], folds=np.zeros_like(ranked.folds))


def _quantile(values: np.ndarray, share: float) -> float:
    """The lowest of the `values` that at least this `share` of them do not exceed."""
    reached = np.arange(1, len(values) + 1) / len(values) >= share
    return np.sort(values)[reached.argmax()]
