"""Every classifier is tested on the same folds."""

from collections.abc import Callable, Sequence

import numpy as np

from petvit.classifiers.fitting import Classifier, Measurements, Voter
from petvit.errors import LeakageError
from petvit.evaluation.scores import Outcomes
from petvit.evaluation.splits import UNTESTED

Fit = Callable[[Measurements, np.ndarray, np.ndarray], Sequence[Classifier | Voter]]
"""Fits some classifiers to scans, their classes and their people."""


def cross_validate(
    measured: Callable[[int], Measurements],
    truth: np.ndarray,
    people: np.ndarray,
    folds: np.ndarray,
    fit: Fit,
    on_fold: Callable[[int, dict[str, Classifier | Voter]], None] = lambda *_: None,
) -> dict[str, Outcomes]:
    """Each tested scan's answer from classifiers that never saw its person.

    `measured` gives all scans' features for a fold, since each fold may have its own network.
    """
    tested, outcomes = folds != UNTESTED, dict[str, Outcomes]()
    for fold in np.unique(folds[tested]).tolist():
        test, train, scans = folds == fold, folds != fold, measured(fold)
        if both := set(people[test]) & set(people[train]):
            raise LeakageError(f"{len(both)} people are both inside and outside fold {fold}")
        fitted = {each.name: each for each in fit(scans[train], truth[train], people[train])}
        for classifier in fitted.values():
            empty = np.empty(tested.sum(), int), np.empty((tested.sum(), truth.max() + 1))
            new = Outcomes(truth[tested], *empty, people[tested], folds[tested])
            answers = outcomes.setdefault(classifier.name, new)
            rows = test[tested]
            answers.predicted[rows], answers.probabilities[rows] = classifier.answer(scans[test])
        on_fold(fold, fitted)
    return outcomes
