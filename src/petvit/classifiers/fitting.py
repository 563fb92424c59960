"""Fit, tune and calibrate classifiers. Everything here sees only the scans that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from petvit import recipe
from petvit.classifiers.calibration import Calibration, calibrate
from petvit.classifiers.elm import ELMClassifier
from petvit.classifiers.projection import PrincipalComponents, Projection, Standardisation
from petvit.classifiers.scorers import Linear, Neighbours, Network, Scorer
from petvit.evaluation.folds import assign_folds, people_per_class

CLASSIFIERS = {"elm": "ELM", "knn": "KNN", "svm": "SVM", "regional": "Regional baseline"}

_Fit = Callable[[np.ndarray, np.ndarray], Scorer]


@dataclass(frozen=True, eq=False)
class Measurements:
    """Per scan: the network's features (tokens, channels), and the regions' mean uptake."""

    features: np.ndarray
    regional: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Measurements":
        return Measurements(self.features[rows], self.regional[rows])

    def read_by(self, name: str) -> np.ndarray:
        return self.regional if name == "regional" else self.features


@dataclass(frozen=True, eq=False)
class Classifier:
    name: str
    projection: Projection
    scorer: Scorer
    calibration: Calibration
    class_sizes: np.ndarray  # training scans

    @property
    def prevalence(self) -> np.ndarray:
        return self.class_sizes / self.class_sizes.sum()

    def probabilities(self, scans: Measurements) -> np.ndarray:
        """(scans, classes), for a population with the training prevalence."""
        return self.calibration(self.scorer(self.projection(scans.read_by(self.name))))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The class that has gained most on its prevalence, so that a rare class is not ignored.

        For two classes, the threshold is the prevalence of the positive class.
        """
        return (probabilities / self.prevalence).argmax(axis=1)


def fit_classifiers(
    names: Sequence[str],
    scans: Measurements,
    truth: np.ndarray,
    people: np.ndarray,
    settings: recipe.Classifier,
    seed: int,
) -> list[Classifier]:
    """Inner folds by person choose each classifier's own setting and calibrate its scores."""
    inner = assign_folds(truth, people, min(5, *people_per_class(truth, people).values()), seed)
    trains = [inner != fold for fold in np.unique(inner)]

    @cache
    def scaled(regional: bool) -> tuple[Projection, np.ndarray, list[np.ndarray]]:
        """The projection, the scans on it, and the scans on each inner fold's own."""
        raw = scans.regional if regional else scans.features
        scaling = (
            Standardisation(raw)
            if regional
            else PrincipalComponents(
                raw, settings.components, truth if settings.weigh_tokens else None
            )
        )
        splits = [scaling.split(train) for train in trains]
        return scaling.projection, scaling.projection(raw), splits

    fitted = []
    for name in names:
        projection, inputs, splits = scaled(name == "regional")
        tried = [
            (fit, *calibrate(_held_out(fit, splits, trains, truth), truth))
            for fit in _candidates(name, inputs, truth, people, settings, seed)
        ]
        fit, calibration, _ = min(tried, key=lambda attempt: attempt[2])
        fitted.append(
            Classifier(name, projection, fit(inputs, truth), calibration, np.bincount(truth))
        )
    return fitted


def _candidates(
    name: str,
    inputs: np.ndarray,
    truth: np.ndarray,
    people: np.ndarray,
    settings: recipe.Classifier,
    seed: int,
) -> list[_Fit]:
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
        scores[~train] = fit(inputs[train], truth[train])(inputs[~train])
    return scores
