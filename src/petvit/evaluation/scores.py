"""A classifier's metrics over folds, with intervals that resample people."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from petvit.evaluation.metrics import METRICS, confusion, weighted_metrics

RESAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Predictions:
    """One classifier's output for scans that it was not trained on, with a row per scan.

    `y` and `predicted` are class numbers, and `groups` are people.
    """

    y: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    groups: np.ndarray
    folds: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """A metric's mean over folds. A value is None where the scans cannot give it."""

    mean: float | None
    sd: float | None
    ci95: tuple[float, float] | None
    folds: tuple[float | None, ...]

    def __str__(self) -> str:
        if self.mean is None:
            return "n/a"
        return f"{self.mean:.2f}" + (" ({:.2f} to {:.2f})".format(*self.ci95) if self.ci95 else "")


@dataclass(frozen=True, eq=False)
class Scores:
    """One classifier's metrics. Index it by a metric's name.

    Attributes:
        predictions: The out-of-fold predictions of the first round of folds.
        metrics: The estimate of each metric.
        confusion: Counts with a row per true class and a column per predicted class.
        resampled: Each metric's mean over folds, for each resample of people.
    """

    predictions: Predictions
    metrics: dict[str, Estimate]
    confusion: np.ndarray
    resampled: dict[str, np.ndarray]

    def __getitem__(self, metric: str) -> Estimate:
        return self.metrics[metric]


def score(
    predictions: Predictions | Sequence[Predictions], seed: int, by_size: bool = False
) -> Scores:
    """Score each fold of the `predictions`, with an interval from resampling people.

    The resamples depend only on the people and the `seed`, so all classifiers get the same ones. Of
    several rounds of folds, all count in the metrics, and the first in the confusion matrix.
    With `by_size`, each fold counts as much as its `overlap`, and not once.
    """
    rounds = [predictions] if isinstance(predictions, Predictions) else predictions
    o = Predictions(
        *map(np.concatenate, zip(*(vars(each).values() for each in rounds), strict=True))
    )
    names, person = np.unique(o.groups, return_inverse=True)
    rng = np.random.default_rng(seed)
    draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    weights = np.r_[np.ones((1, len(names))), draws]
    by_fold = [
        weighted_metrics(o.y[at], o.predicted[at], o.probabilities[at], weights[:, person[at]])
        for at in (o.folds == fold for fold in np.unique(o.folds))
    ]
    shares = np.ones((len(by_fold), len(weights)))
    if by_size:
        members = np.eye(o.probabilities.shape[1])[o.y]
        at_folds = (o.folds == fold for fold in np.unique(o.folds))
        shares = np.array([overlap(weights[:, person[at]] @ members[at]) for at in at_folds])
    metrics, resampled = {}, {}
    for name in METRICS:
        values = np.array([fold[name] for fold in by_fold])  # the first column is the data as it is
        means = np.ma.filled(np.ma.average(np.ma.masked_invalid(values), 0, shares), np.nan)
        resampled[name] = means[1:]
        metrics[name] = _estimate(values[:, 0], means[0], resampled[name], len(names))
    o = rounds[0]
    return Scores(o, metrics, confusion(o.y, o.predicted, o.probabilities.shape[1]), resampled)


def overlap(counts: np.ndarray) -> np.ndarray:
    """Return the size of equal classes that would tell as much as these `counts` (..., classes).

    It is their harmonic mean, and so zero if a class is absent.
    """
    with np.errstate(divide="ignore"):
        return 1 / (1 / counts).mean(axis=-1)


def score_within(predictions: Predictions, strata: np.ndarray, seed: int) -> Scores:
    """Score `predictions` within each of their `strata`, such as scanners, and average those."""
    return score(replace(predictions, folds=strata), seed, by_size=True)


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """Return the central 95% of a metric's `resampled` values."""
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    return float(low), float(high)


def _estimate(values: np.ndarray, mean: float, resampled: np.ndarray, groups: int) -> Estimate:
    folds = tuple(None if np.isnan(value) else float(value) for value in values)
    known = [value for value in folds if value is not None]
    if np.isnan(mean):
        return Estimate(None, None, None, folds)
    return Estimate(
        mean=float(mean),
        sd=float(np.std(known, ddof=1)) if len(known) > 1 else None,
        ci95=interval(resampled) if groups > 1 else None,
        folds=folds,
    )
