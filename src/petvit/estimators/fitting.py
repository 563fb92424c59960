"""Fit, tune and calibrate classifiers. Everything here sees only the scans that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from petvit import recipe
from petvit.estimators.calibration import Calibration, calibrate
from petvit.estimators.elm import ELMClassifier
from petvit.estimators.projection import (
    PrincipalComponents,
    Projection,
    SliceComponents,
    Standardisation,
)
from petvit.estimators.scorers import Linear, Neighbours, Network, Scorer
from petvit.estimators.vote import SliceVote
from petvit.evaluation.folds import assign_folds, people_per_class

CLASSIFIERS = {"elm": "ELM", "knn": "KNN", "svm": "SVM", "regional": "Regional baseline"}
VOTERS = {"vote": "Slice vote", "mean": "Mean of slices"}
UNTOUCHED = "untouched"  # the primary classifier, on the backbone as it was before DINO
NAMES = CLASSIFIERS | VOTERS | {UNTOUCHED: "Before DINO"}

_Fit = Callable[..., Scorer]  # of inputs and their classes


@dataclass(frozen=True, eq=False)
class Features:
    """Per scan: the network's features (tokens, channels), and the regions' mean uptake.

    A fine-tuned network's features are its probabilities (slices, classes).
    """

    features: np.ndarray
    regional: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Features":
        return Features(self.features[rows], self.regional[rows])

    def read_by(self, name: str) -> np.ndarray:
        return self.regional if name == "regional" else self.features


@dataclass(frozen=True, eq=False)
class Classifier:
    name: str
    projection: Projection
    scorer: Scorer
    calibration: Calibration
    class_sizes: np.ndarray  # the scans that it was calibrated on
    held_out: np.ndarray | None = None  # their probabilities from the inner folds; not saved

    def probabilities(self, scans: Features) -> np.ndarray:
        """(scans, classes), for a population with the training prevalence."""
        return self.calibration(_scores(self.scorer, self.projection(scans.read_by(self.name))))

    def answer(self, scans: Features) -> tuple[np.ndarray, np.ndarray]:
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

    @classmethod
    def of(
        cls, name: str, settings: recipe.Classifier, severity: Sequence[int], sizes: np.ndarray
    ) -> "Voter":
        rule = SliceVote(votes_needed(name, settings), severity or None)
        return cls(name, rule.fit(None, range(len(sizes))), sizes)

    def answer(self, scans: Features) -> tuple[np.ndarray, np.ndarray]:
        return self.rule.predict(scans.features), self.rule.predict_proba(scans.features)


def in_a_sentence(name: str) -> str:
    return NAMES[name] if NAMES[name].isupper() else NAMES[name].lower()


def votes_needed(name: str, settings: recipe.Classifier) -> int | None:
    return settings.votes if name == "vote" else None


def scored_with(primary: str) -> list[str]:
    """The classifiers that a study scores."""
    return [*VOTERS, "regional"] if primary in VOTERS else [*CLASSIFIERS]


def by_part(inputs: np.ndarray, *per_scan: np.ndarray) -> tuple[np.ndarray, ...]:
    """Inputs (scans, parts, features) with a row per part, and values per scan to match."""
    return inputs.reshape(-1, inputs.shape[2]), *(v.repeat(inputs.shape[1]) for v in per_scan)


def fit_classifiers(
    names: Sequence[str],
    scans: Features,
    truth: np.ndarray,
    people: np.ndarray,
    settings: recipe.Classifier,
    seed: int,
    severity: Sequence[int] = (),
) -> list[Classifier | Voter]:
    """Inner folds by person choose each classifier's own setting and calibrate its scores."""
    inner = assign_folds(truth, people, min(5, *people_per_class(truth, people).values()), seed)
    trains = [inner != fold for fold in np.unique(inner)]

    @cache
    def scaled(regional: bool) -> tuple[Projection, np.ndarray, list[np.ndarray]]:
        """The projection, the scans on it, and the scans on each inner fold's own."""
        raw = scans.regional if regional else scans.features
        scaling: Standardisation | SliceComponents | PrincipalComponents
        if regional:
            scaling = Standardisation(raw)
        elif settings.unit == "slice":
            scaling = SliceComponents(raw, settings.components)
        else:
            scaling = PrincipalComponents(
                raw, settings.components, truth if settings.weigh_tokens else None
            )
        splits = [scaling.split(train) for train in trains]
        return scaling.projection, scaling.projection(raw), splits

    fitted: list[Classifier | Voter] = []
    for name in names:
        if name in VOTERS:
            fitted.append(Voter.of(name, settings, severity, np.bincount(truth)))
            continue
        projection, inputs, splits = scaled(name == "regional")
        fits = _candidates(name, by_part(inputs, truth, people), settings, seed)
        scores = [_held_out(fit, splits, trains, truth) for fit in fits]
        calibrations, losses = zip(*(calibrate(each, truth) for each in scores), strict=True)
        best = int(np.argmin(losses))
        parts = projection, fits[best](*by_part(inputs, truth)), calibrations[best]
        fitted.append(
            Classifier(name, *parts, np.bincount(truth), calibrations[best](scores[best]))
        )
    return fitted


def _candidates(
    name: str, rows: tuple[np.ndarray, ...], settings: recipe.Classifier, seed: int
) -> list[_Fit]:
    inputs, truth, people = rows
    if name == "elm":
        elm = ELMClassifier(settings.nodes, settings.layers, settings.ridge, random_state=seed)
        elm.set_params(ridge=elm.fit(inputs, truth, groups=people).ridge_)
        return [lambda X, y: Network.of(elm.fit(X, y))]
    if name == "knn":
        counts = sorted({min(k, len(truth) // 3) for k in (5, 15, 45)})
        return [partial(Neighbours, count=np.array([k])) for k in counts]
    if name == "svm":
        svm = LinearSVC(class_weight="balanced", dual=False)
        return [partial(_fit_linear, svm, c) for c in (0.1, 1.0, 10.0)]
    logistic = LogisticRegression(class_weight="balanced", max_iter=2000)
    return [partial(_fit_linear, logistic, c) for c in (0.01, 0.1, 1.0)]


def _fit_linear(
    estimator: LinearSVC | LogisticRegression, c: float, X: np.ndarray, y: np.ndarray
) -> Linear:
    """Weighing every sample by C sets the same penalty as the parameter, whose name varies."""
    return Linear.of(estimator.fit(X, y, sample_weight=np.full(len(y), c)))


def _held_out(
    fit: _Fit, splits: list[np.ndarray], trains: list[np.ndarray], truth: np.ndarray
) -> np.ndarray:
    scores = np.empty((len(truth), truth.max() + 1))
    for inputs, train in zip(splits, trains, strict=True):
        scores[~train] = _scores(fit(*by_part(inputs[train], truth[train])), inputs[~train])
    return scores


def _scores(scorer: Scorer, inputs: np.ndarray) -> np.ndarray:
    """A scan's scores are the mean of its parts'."""
    return scorer(*by_part(inputs)).reshape(*inputs.shape[:2], -1).mean(axis=1)
