"""How often shuffled labels score as well as the true ones."""

from dataclasses import dataclass

import numpy as np

from petvit.evaluation.metrics import auc
from petvit.evaluation.scores import Predictions


@dataclass(frozen=True)
class Permutation:
    p: float
    shuffles: int
    refitted: bool  # whether the classifier was fitted anew to each shuffle
    null_auc: float  # the shuffles' mean


def shuffles(
    truth: np.ndarray, people: np.ndarray, folds: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Labels (count, scans). Within a fold, people with as many scans swap all their labels.

    A person's own labels change places too. Each fold keeps its classes' sizes.
    """
    rng, shuffled = np.random.default_rng(seed), np.tile(truth, (count, 1))
    order = np.argsort(people, kind="stable")
    _, person, sizes = np.unique(people[order], return_inverse=True, return_counts=True)
    for fold, size in sorted(set(zip(folds[order], sizes[person], strict=True))):
        rows = order[(folds[order] == fold) & (sizes[person] == size)].reshape(-1, size)
        donors = rng.permuted(np.tile(np.arange(len(rows)), (count, 1)), axis=1)
        shuffled[:, rows] = rng.permuted(truth[rows][donors], axis=2)
    return shuffled


def mean_auc(outcomes: Predictions, labels: np.ndarray) -> np.ndarray:
    """The AUC that `score` gives, for each row of labels."""
    classes, by_fold = outcomes.probabilities.shape[1], []
    for at in (outcomes.folds == fold for fold in np.unique(outcomes.folds)):
        if len(set(outcomes.truth[at])) < classes:
            continue
        by_fold.append(auc(labels[:, at], outcomes.probabilities[at], np.ones((1, at.sum()))))
    return np.mean(by_fold, axis=0)


def permutation_test(outcomes: Predictions, null: np.ndarray, refitted: bool) -> Permutation:
    [observed] = mean_auc(outcomes, outcomes.truth[None])
    p = (1 + (null >= observed - 1e-12).sum()) / (1 + len(null))
    return Permutation(float(p), len(null), refitted, float(null.mean()))
