"""Every classifier is tested on the same folds."""

from collections.abc import Callable, Sequence

import numpy as np

from petvit.errors import LeakageError
from petvit.estimators.fitting import Classifier, Features, Voter
from petvit.evaluation.scores import Predictions
from petvit.evaluation.splits import UNTESTED

Fit = Callable[[Features, np.ndarray, np.ndarray], Sequence[Classifier | Voter]]
"""Fits some classifiers to scans, their classes and their people."""


def cross_validate(
    measured: Callable[[int], Features],
    truth: np.ndarray,
    people: np.ndarray,
    folds: np.ndarray,
    fit: Fit,
    on_fold: Callable[[int, dict[str, Classifier | Voter]], None] = lambda *_: None,
) -> dict[str, Predictions]:
    """Each tested scan's answer from classifiers that never saw its person.

    `measured` gives all scans' features for a fold, since each fold may have its own network.
    """
    tested, outcomes = folds != UNTESTED, dict[str, Predictions]()
    for fold in np.unique(folds[tested]).tolist():
        test, train, scans = folds == fold, folds != fold, measured(fold)
        if both := set(people[test]) & set(people[train]):
            raise LeakageError(f"{len(both)} people are both inside and outside fold {fold}")
        fitted = {each.name: each for each in fit(scans[train], truth[train], people[train])}
        for classifier in fitted.values():
            empty = np.empty(tested.sum(), int), np.empty((tested.sum(), truth.max() + 1))
            new = Predictions(truth[tested], *empty, people[tested], folds[tested])
            answers = outcomes.setdefault(classifier.name, new)
            rows = test[tested]
            answers.predicted[rows], answers.probabilities[rows] = classifier.answer(scans[test])
        on_fold(fold, fitted)
    return outcomes
