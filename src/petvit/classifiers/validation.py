"""Cross-validation of every classifier on the same folds."""

from collections.abc import Callable

import numpy as np

from petvit import recipe
from petvit.classifiers.fitting import CLASSIFIERS, Measurements, fit_classifiers
from petvit.errors import LeakageError
from petvit.evaluation.scores import Outcomes


def cross_validate(
    scans: Measurements,
    truth: np.ndarray,
    people: np.ndarray,
    folds: np.ndarray,
    settings: recipe.Classifier,
    seed: int,
    on_fold: Callable[[], None] = lambda: None,
) -> dict[str, Outcomes]:
    """Each scan's answer from classifiers that never saw its person."""
    shape = len(truth), truth.max() + 1
    outcomes = {
        name: Outcomes(truth, np.empty_like(truth), np.empty(shape), people, folds)
        for name in CLASSIFIERS
    }
    for fold in np.unique(folds):
        test, train = folds == fold, folds != fold
        if both := set(people[test]) & set(people[train]):
            raise LeakageError(f"{len(both)} people are both inside and outside fold {fold}")
        fitted = fit_classifiers(
            [*CLASSIFIERS], scans[train], truth[train], people[train], settings, seed
        )
        for classifier in fitted:
            probabilities = classifier.probabilities(scans[test])
            outcomes[classifier.name].probabilities[test] = probabilities
            outcomes[classifier.name].predicted[test] = classifier.decide(probabilities)
        on_fold()
    return outcomes
