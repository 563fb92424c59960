"""Each metric over all the held-out predictions at once, with its interval."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from petvit.evaluation.calibration import calibration_intervals
from petvit.evaluation.intervals import (
    Interval,
    auc_interval,
    mean_interval,
    ratio_interval,
    weighted_sum,
)
from petvit.evaluation.metrics import scored_classes


@dataclass(frozen=True, eq=False)
class Pool:
    """Predictions that are scored together. Every array has a row per scan.

    Attributes:
        y: The true class numbers.
        predicted: The predicted ones.
        probabilities: Shaped (scans, classes).
        person: Each scan's person, numbered from 0.
        weights: How much each scan counts.
        strata: An AUC compares scans only within these.
    """

    y: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    person: np.ndarray
    weights: np.ndarray
    strata: np.ndarray

    def of_class(self, number: int) -> dict[str, Interval]:
        """Return the metrics of the class with this `number` against the rest."""
        is_case, called = self.y == number, self.predicted == number
        sensitivity, specificity = self._share(called, is_case), self._share(~called, ~is_case)
        ppv, jaccard = self._share(is_case, called), self._share(is_case & called, is_case | called)
        never_called = Interval(0, 0, 1, np.zeros(self.person.max() + 1), 1)
        of_both = {
            "precision": ppv if ppv.is_known else never_called,
            "f1": jaccard.mapped(lambda share: 2 * share / (1 + share)),
            "auc": self._auc(is_case, self.probabilities[:, number], self.weights),
            "ppv": ppv,
            "npv": self._share(~is_case, ~called),
            "lr_positive": ratio_interval(sensitivity, specificity.complement()),
            "lr_negative": ratio_interval(sensitivity.complement(), specificity),
        }
        if not of_both["auc"].is_known:
            of_both = dict.fromkeys(of_both, Interval())
        of_one = {"specificity": specificity, "sensitivity": sensitivity, "recall": sensitivity}
        return of_one | of_both

    def calibration(self, number: int) -> dict[str, Interval]:
        """Return the calibration of one class's probability. Every scan counts once."""
        own = self.y == number, self.probabilities[:, number]
        slope, intercept = calibration_intervals(*own, self.person)
        return {"calibration_slope": slope, "calibration_intercept": intercept}

    def overall(self, by_class: list[dict[str, Interval]]) -> dict[str, Interval]:
        """Return the metrics of all the classes together, given each one's own `by_class`."""
        classes = len(by_class)
        scored = scored_classes(self.y, classes)

        def mean(metric: str, numbers: list[int]) -> Interval:
            # Only sensitivities rest on different people; an error counts twice in the others.
            parts = [by_class[number][metric] for number in numbers]
            assumed = 0 if metric in ("sensitivity", "recall") else 0.5
            return weighted_sum(parts, [1 / len(parts)] * len(parts), assumed)

        if classes == 2:
            metrics = dict(by_class[1])
        else:
            averaged = "sensitivity", "specificity", "precision", "recall", "f1", "auc"
            metrics = {metric: mean(metric, scored) for metric in averaged}
        present = np.unique(self.y).tolist()
        errors = ((self.probabilities - np.eye(classes)[self.y]) ** 2).sum(axis=1) / 2
        brier = mean_interval(errors, self.weights, self.person)
        return metrics | {
            "accuracy": mean_interval(self.y == self.predicted, self.weights, self.person),
            "balanced_accuracy": mean("recall", present) if len(present) > 1 else Interval(),
            "brier": brier if classes == 2 else brier.mapped(lambda half: 2 * half),
        }

    def pairs(self) -> dict[tuple[int, int], Interval]:
        """Return the AUC of each pair of classes, by the ratio of their two probabilities."""
        logs = np.log(self.probabilities.clip(1e-300))
        return {
            (a, b): self._auc(
                self.y == b, logs[:, b] - logs[:, a], self.weights * np.isin(self.y, (a, b))
            )
            for a, b in combinations(np.unique(self.y).tolist(), 2)
        }

    def _share(self, hits: np.ndarray, among: np.ndarray) -> Interval:
        return mean_interval(hits, self.weights * among, self.person)

    def _auc(self, is_case: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Interval:
        return auc_interval(is_case, scores, weights, self.person, self.strata)
