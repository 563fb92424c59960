"""Score a study's classifiers on held-out people. Nothing here writes a result."""

from dataclasses import dataclass, replace

import numpy as np

from petvit.estimators.fitting import Classifier, Voter
from petvit.estimators.kinds import UNTOUCHED, VOTERS
from petvit.estimators.validation import predict_out_of_fold
from petvit.evaluation.populations import at_prevalence
from petvit.evaluation.scores import Predictions, Scores
from petvit.study.networks import FoldNetworks


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What cross-validation found.

    Attributes:
        scores: Each classifier's metrics and out-of-fold predictions, by its name.
        models: The primary classifier of each fold of the first round.
    """

    scores: dict[str, Scores]
    models: dict[int, Classifier | Voter]


def cross_validate(networks: FoldNetworks) -> CrossValidation:
    """Fit and test every classifier in every fold, on the features that the `networks` give."""
    study, split = networks.study, networks.split
    primary, y, groups = study.recipe.classifier.primary, networks.y, split.groups
    fit = study.fitter(study.outcome.estimators(study.recipe))
    rounds, models = [], dict[int, Classifier | Voter]()
    with networks.workspace.stage("Testing", split.count) as advance:
        for folds in split.folds:
            predictions, fitted = predict_out_of_fold(
                networks.features, y, groups, folds, fit, advance
            )
            rounds.append(predictions)
            models = models or {fold: by_name[primary] for fold, by_name in fitted.items()}
    if (before_dino := networks.features_before_dino) is not None:
        for predictions, folds in zip(rounds, split.folds, strict=True):
            before, _ = predict_out_of_fold(
                lambda _: before_dino, y, groups, folds, study.fitter([primary])
            )
            predictions[UNTOUCHED] = before[primary]
    for predictions, folds in zip(rounds, split.folds, strict=True):
        for name in predictions.keys() - VOTERS:
            predictions[name] = at_study_prevalence(predictions[name], networks, folds)
    scores = {
        name: study.outcome.score([each[name] for each in rounds], study.classes)
        for name in rounds[0]
    }
    return CrossValidation(scores, models)


def at_study_prevalence(
    predictions: Predictions, networks: FoldNetworks, folds: np.ndarray
) -> Predictions:
    """Move each fold's probabilities from its own training prevalence to the final model's.

    No scan changes its class, and the final model's threshold then holds in all the `folds`. It
    also keeps a pooled AUC from falling because a fold that tests more patients trained on fewer.
    """
    y, split = networks.y, networks.split
    final, moved = np.bincount(y[split.train(split.count)]), predictions.probabilities.copy()
    for fold in np.unique(predictions.folds):
        at = predictions.folds == fold
        moved[at] = at_prevalence(moved[at], np.bincount(y[folds != fold]), final)
    return replace(predictions, probabilities=moved)
