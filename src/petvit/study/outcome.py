"""What a study predicts. `petvit.outcomes` holds the kinds that exist."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from petvit.cohorts.cohort import Cohort
from petvit.estimators.validation import Fit
from petvit.evaluation.scores import Predictions, Scores
from petvit.recipe import Recipe


class Outcome(ABC):
    """All that depends on what is predicted: stratification, estimators, metrics and their report.

    Every outcome puts each scan in one of a few classes. Folds spread those evenly, and maps and
    z-scores start from the control class. The target that estimators learn may be finer.

    Attributes:
        section: The template that shows the scores and `figures` in a study's report.
    """

    section: str

    @abstractmethod
    def stratify(self, cohort: Cohort, recipe: Recipe) -> tuple[Cohort, tuple[str, ...], str]:
        """Return the `cohort` with each scan's class as its label, the classes, and the control."""

    @abstractmethod
    def targets(self, cohort: Cohort, classes: tuple[str, ...]) -> np.ndarray:
        """Return `y` for a stratified `cohort`, with a row per scan."""

    @abstractmethod
    def estimators(self, recipe: Recipe) -> list[str]:
        """Return the names of the estimators that a study scores, baselines included."""

    @abstractmethod
    def fitter(self, names: Sequence[str], recipe: Recipe, classes: tuple[str, ...]) -> Fit:
        """Return a function that fits the estimators of these `names`."""

    @abstractmethod
    def score(self, rounds: Sequence[Predictions], classes: tuple[str, ...]) -> Scores:
        """Return the metrics of one estimator's predictions, from one or more `rounds` of folds."""

    @abstractmethod
    def columns(
        self, predicted: np.ndarray, probabilities: np.ndarray, classes: tuple[str, ...]
    ) -> pd.DataFrame:
        """Return the columns of `predictions.tsv` that hold an estimator's output."""

    @abstractmethod
    def figures(
        self,
        scores: Mapping[str, Scores],
        classes: tuple[str, ...],
        prevalence: float | None = None,
    ) -> dict[str, Figure]:
        """Return the figures of the estimators' `scores`, by the names of their files.

        `prevalence` is the positive class's share of the population, if the user stated one.
        """
