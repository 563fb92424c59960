"""A classifier's metrics over folds, with intervals that resample people."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petvit.evaluation.metrics import METRICS, confusion, weighted_metrics

RESAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Predictions:
    """One classifier's answers for scans that it was not trained on. Classes are numbers."""

    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    people: np.ndarray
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
    outcomes: Predictions
    metrics: dict[str, Estimate]
    confusion: np.ndarray
    resampled: dict[str, np.ndarray]  # each metric's mean over folds, per resample of people

    def __getitem__(self, metric: str) -> Estimate:
        return self.metrics[metric]


def score(outcomes: Predictions | Sequence[Predictions], seed: int) -> Scores:
    """Score each fold. The interval is that of their mean when people are drawn with replacement.

    The draws depend only on the people and the seed, so classifiers get the same ones. Several
    rounds of folds all count, but only the first gives the outcomes and the confusion matrix.
    """
    rounds = [outcomes] if isinstance(outcomes, Predictions) else outcomes
    o = Predictions(
        *map(np.concatenate, zip(*(vars(each).values() for each in rounds), strict=True))
    )
    names, person = np.unique(o.people, return_inverse=True)
    rng = np.random.default_rng(seed)
    draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    weights = np.r_[np.ones((1, len(names))), draws]
    by_fold = [
        weighted_metrics(o.truth[at], o.predicted[at], o.probabilities[at], weights[:, person[at]])
        for at in (o.folds == fold for fold in np.unique(o.folds))
    ]
    metrics, resampled = {}, {}
    for name in METRICS:
        values = np.array([fold[name] for fold in by_fold])  # the first column is the data as it is
        resampled[name] = np.ma.masked_invalid(values[:, 1:]).mean(axis=0).filled(np.nan)
        metrics[name] = _estimate(values[:, 0], resampled[name], len(names))
    o = rounds[0]
    return Scores(o, metrics, confusion(o.truth, o.predicted, o.probabilities.shape[1]), resampled)


def interval(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    return float(low), float(high)


def _estimate(values: np.ndarray, resampled: np.ndarray, people: int) -> Estimate:
    folds = tuple(None if np.isnan(value) else float(value) for value in values)
    known = [value for value in folds if value is not None]
    if not known:
        return Estimate(None, None, None, folds)
    return Estimate(
        mean=float(np.mean(known)),
        sd=float(np.std(known, ddof=1)) if len(known) > 1 else None,
        ci95=interval(resampled) if people > 1 else None,
        folds=folds,
    )
