"""What a classifier's answers are worth in a population with another prevalence."""

import numpy as np
from scipy.special import expit, logit

from petvit.evaluation.scores import Estimate, Predictions, Scores


def at_prevalence(probabilities: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Move `probabilities` (scans, classes) from `old` class sizes to `new` ones by Bayes' rule."""
    moved = probabilities * (new / old)
    return moved / moved.sum(axis=1, keepdims=True)


def predictive_values(scores: Scores, prevalence: float) -> dict[str, Estimate]:
    """Return the `ppv` and `npv` that two classes' `scores` imply at a known `prevalence`."""

    def after_test(ratio: float) -> float:
        with np.errstate(divide="ignore"):
            return float(expit(logit(prevalence) + np.log(ratio)))

    return {
        "ppv": Estimate.of(scores.intervals["lr_positive"].mapped(after_test)),
        "npv": Estimate.of(scores.intervals["lr_negative"].mapped(after_test).complement()),
    }


def net_benefit(
    predictions: Predictions, number: int, thresholds: np.ndarray, prevalence: float
) -> np.ndarray:
    """Return the net benefit of acting on a class's probability above each of the `thresholds`.

    It is true positives per person, less false positives weighted by the threshold's odds (Vickers
    and Elkin 2006), where the class of this `number` has that `prevalence`.
    """
    acts = predictions.probabilities[:, number, None] > thresholds
    found, alarms = (acts[(predictions.y == number) == side].mean(axis=0) for side in (True, False))
    return prevalence * found - (1 - prevalence) * alarms * thresholds / (1 - thresholds)
