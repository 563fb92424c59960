"""Fit, tune and calibrate classifiers. Everything here sees only the scans that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from petvit import recipe
from petvit.estimators.calibration import Calibration, calibrate
from petvit.estimators.decision_functions import DecisionFunction
from petvit.estimators.kinds import CLASSIFIERS, VOTERS, Candidate, block_of
from petvit.estimators.projection import (
    PrincipalComponents,
    Projection,
    SliceComponents,
    Standardisation,
)
from petvit.estimators.vote import SliceVote
from petvit.evaluation.folds import assign_folds, people_per_class
from petvit.features.block import NETWORK, Features


@dataclass(frozen=True, eq=False)
class Classifier:
    name: str
    projection: Projection
    decision_function: DecisionFunction
    calibration: Calibration
    class_sizes: np.ndarray  # the scans that it was calibrated on
    held_out: np.ndarray | None = None  # their probabilities from the inner folds; not saved

    @property
    def block(self) -> str:
        """The name of the feature block that it reads."""
        return block_of(self.name)

    def probabilities(self, scans: Features) -> np.ndarray:
        """(scans, classes), for a population with the training prevalence."""
        return self.calibration(_scores(self.decision_function, self.projection(scans[self.block])))

    def predict(self, scans: Features) -> tuple[np.ndarray, np.ndarray]:
        """Each scan's class and probabilities."""
        probabilities = self.probabilities(scans)
        return self.decide(probabilities), probabilities

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The class that has gained most on its prevalence, so that a rare class is not ignored.

        For two classes, the threshold is the prevalence of the positive class.
        """
        return (probabilities / self.class_sizes).argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Voter:
    """What classes a scan after a fine-tuned network has classed its slices."""

    name: str
    rule: SliceVote
    class_sizes: np.ndarray  # training scans
    held_out: None = None
    block: str = NETWORK

    @classmethod
    def of(
        cls, name: str, settings: recipe.Classifier, severity: Sequence[int], sizes: np.ndarray
    ) -> "Voter":
        rule = SliceVote(votes_needed(name, settings), severity or None)
        return cls(name, rule.fit(None, range(len(sizes))), sizes)

    def predict(self, scans: Features) -> tuple[np.ndarray, np.ndarray]:
        return self.rule.predict(scans[self.block]), self.rule.predict_proba(scans[self.block])


def votes_needed(name: str, settings: recipe.Classifier) -> int | None:
    return settings.votes if name == "vote" else None


def by_part(inputs: np.ndarray, *per_scan: np.ndarray) -> tuple[np.ndarray, ...]:
    """Inputs (scans, parts, features) with a row per part, and values per scan to match."""
    return inputs.reshape(-1, inputs.shape[2]), *(v.repeat(inputs.shape[1]) for v in per_scan)


def fit_classifiers(
    names: Sequence[str],
    scans: Features,
    y: np.ndarray,
    groups: np.ndarray,
    settings: recipe.Classifier,
    seed: int,
    severity: Sequence[int] = (),
) -> list[Classifier | Voter]:
    """Inner folds by person choose each classifier's own setting and calibrate its scores."""
    inner = assign_folds(y, groups, min(5, *people_per_class(y, groups).values()), seed)
    trains = [inner != fold for fold in np.unique(inner)]

    @cache
    def scaled(block: str) -> tuple[Projection, np.ndarray, list[np.ndarray]]:
        """The projection, the scans on it, and the scans on each inner fold's own."""
        raw = scans[block]
        scaling: Standardisation | SliceComponents | PrincipalComponents
        if raw.ndim == 2:  # plain columns, not tokens
            scaling = Standardisation(raw)
        elif settings.unit == "slice":
            scaling = SliceComponents(raw, settings.components)
        else:
            scaling = PrincipalComponents(
                raw, settings.components, y if settings.weigh_tokens else None
            )
        splits = [scaling.split(train) for train in trains]
        return scaling.projection, scaling.projection(raw), splits

    fitted: list[Classifier | Voter] = []
    for name in names:
        if name in VOTERS:
            fitted.append(Voter.of(name, settings, severity, np.bincount(y)))
            continue
        projection, inputs, splits = scaled(block_of(name))
        X, y_by_part, groups_by_part = by_part(inputs, y, groups)
        fits = CLASSIFIERS[name].candidates(X, y_by_part, groups_by_part, settings, seed)
        scores = [_held_out(fit, splits, trains, y) for fit in fits]
        calibrations, losses = zip(*(calibrate(each, y) for each in scores), strict=True)
        best = int(np.argmin(losses))
        parts = projection, fits[best](X, y_by_part), calibrations[best]
        fitted.append(Classifier(name, *parts, np.bincount(y), calibrations[best](scores[best])))
    return fitted


def _held_out(
    fit: Candidate, splits: list[np.ndarray], trains: list[np.ndarray], y: np.ndarray
) -> np.ndarray:
    scores = np.empty((len(y), y.max() + 1))
    for inputs, train in zip(splits, trains, strict=True):
        scores[~train] = _scores(fit(*by_part(inputs[train], y[train])), inputs[~train])
    return scores


def _scores(decision_function: DecisionFunction, inputs: np.ndarray) -> np.ndarray:
    """A scan's scores are the mean of its parts'."""
    return decision_function(*by_part(inputs)).reshape(*inputs.shape[:2], -1).mean(axis=1)
