"""Test a saved model on labelled scans of other people."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.horizon import stated_horizons
from petvit.evaluation.scores import Predictions, Scores
from petvit.features.block import Features
from petvit.model.model import Model, people_of
from petvit.model.subjects import check_shared_scans
from petvit.preprocessing.fingerprint import same_scan
from petvit.stages.preprocessed import PreprocessedScan, fingerprints_of
from petvit.study.confounds import ConfoundChecks, check_predictions
from petvit.study.outcome import Outcome


@dataclass(frozen=True, eq=False)
class ExternalTest:
    """The scores of a model's classifier and its baselines, and their checks."""

    scores: dict[str, Scores]
    review: ConfoundChecks


def external_test(
    model: Model,
    outcome: Outcome,
    scans: list[PreprocessedScan],
    cohort: Cohort,
    features: Features,
    trained_on: Mapping[str, str],
) -> ExternalTest | None:
    """Score the `scans` that have a label and are new to the `model`, if there are any.

    Args:
        model: The model, at its operating point.
        outcome: What it predicts.
        scans: The scans that passed their checks.
        cohort: Their entries, in which one person's different names are linked.
        features: Their features.
        trained_on: The subjects whom the model was trained on.
    """
    rows = [row for row, e in enumerate(cohort) if e.label and e.subject not in trained_on]
    if not rows:
        return None
    scans = [replace(scans[row], entry=cohort[row]) for row in rows]
    tested, fingerprints = [cohort[row] for row in rows], fingerprints_of(scans)
    check_shared_scans(tested, same_scan(fingerprints, fingerprints, model.subjects.fingerprints))
    y, groups, scores = outcome.targets(tested, model.classes), people_of(tested), {}
    for name in model.classifiers:
        predicted, probabilities = model.predict(features, name)
        own = Predictions(y, predicted[rows], probabilities[rows], groups, np.zeros(len(rows), int))
        scores[name] = outcome.score([own], model.classes)
    everyone = np.ones(len(rows), bool)
    return ExternalTest(
        scores, check_predictions(scans, everyone, scores, model.classes, model.recipe)
    )


def horizon_notes(cohort: Cohort, model: Model) -> list[str]:
    """Return a warning if a `cohort`'s labels state another horizon than the `model`'s."""
    others = sorted(map(str, stated_horizons(cohort) - {None, model.horizon}))
    if not (others and model.horizon):
        return []
    return [
        f"The labels are for conversion within {' and '.join(others)}, but the model's horizon is "
        f"{model.horizon}. So the scores test it on another question than its own."
    ]
