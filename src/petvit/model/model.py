"""Everything that `predict` needs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.labels import severity_order
from petvit.estimators.fitting import Classifier, Voter, by_part, fit_classifiers
from petvit.estimators.scorers import Network, Statistics
from petvit.features.block import Features
from petvit.model.norms import Norms
from petvit.model.roster import Roster
from petvit.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Model:
    recipe: Recipe
    tracer: str
    classes: tuple[str, ...]  # the positive class is last
    simulated: bool
    backbone_digest: str
    classifier: Classifier | Voter
    statistics: Statistics | None  # for an ELM
    roster: Roster
    people: int  # fewer than the roster's names, if someone had several
    sizes: np.ndarray  # each class's scans, those that `update` added included
    backbone_roster: Roster | None  # whom its backbone was pretrained on, before this study
    norms: Norms | None  # absent from format 1
    folder: Path | None = None  # that it was loaded from
    digest: str = ""  # of what that held

    @property
    def added(self) -> int:
        """The scans that `update` has added."""
        return int(self.sizes.sum() - self.classifier.class_sizes.sum())

    @property
    def everyone(self) -> Roster:
        """Whom any part of the model has seen."""
        return self.roster.joined(self.backbone_roster)

    @property
    def positive(self) -> str:
        return self.classes[-1]

    @property
    def control(self) -> str:
        """The class that z-scores and evidence start from, and that a vote falls back to."""
        return self.recipe.evaluate.control

    @property
    def severity(self) -> tuple[int, ...]:
        """Class numbers from the control to the most affected class."""
        return severity_order(self.classes, self.control)

    @property
    def prevalence(self) -> dict[str, float]:
        """Each class's share of the scans that the probabilities were calibrated on."""
        sizes = self.classifier.class_sizes
        return dict(zip(self.classes, (sizes / sizes.sum()).tolist(), strict=True))

    @property
    def threshold(self) -> float | None:
        """The probability above which the positive class is predicted, if there are two classes."""
        if len(self.classes) > 2 or self.classifier.name == "vote":
            return None
        return 0.5 if self.recipe.votes else self.prevalence[self.positive]

    @property
    def decision_rule(self) -> str:
        shares = ", ".join(f"{name} {share:.1%}" for name, share in self.prevalence.items())
        if self.classifier.name == "vote":
            least, *others = (self.classes[number] for number in self.severity)
            votes = self.recipe.classifier.votes
            steps = [f"{name} if more than {votes} slices say so" for name in reversed(others)]
            rule = ", otherwise ".join([*steps, least])
        elif self.recipe.votes and self.threshold is None:
            rule = "the class with the highest mean probability is predicted"
        elif self.threshold is None:
            rule = "the class with the highest ratio of probability to prevalence is predicted"
        else:
            rule = (
                f"{self.positive} is predicted when its probability is above {self.threshold:.3f}"
            )
        return f"Training prevalence: {shares}. Threshold: {rule}."


def class_numbers(cohort: Cohort, classes: tuple[str, ...]) -> np.ndarray:
    return np.array([classes.index(entry.label) for entry in cohort])


def people_of(cohort: Cohort) -> np.ndarray:
    return np.array([entry.person for entry in cohort])


def fit_model(
    cohort: Cohort,
    features: Features,
    fingerprints: np.ndarray,
    classes: tuple[str, ...],
    recipe: Recipe,
    backbone_digest: str,
    backbone_roster: Roster | None,
    norms: Norms,
) -> Model:
    """Fit the recipe's primary classifier on everyone."""
    truth, name = class_numbers(cohort, classes), recipe.classifier.primary
    [classifier] = fit_classifiers(
        [name],
        features,
        truth,
        people_of(cohort),
        recipe.classifier,
        recipe.evaluate.seed,
        severity_order(classes, recipe.evaluate.control),
    )
    statistics = None
    if isinstance(classifier, Classifier) and isinstance(classifier.scorer, Network):
        statistics = classifier.scorer.statistics(
            *by_part(classifier.projection(features[classifier.block]), truth)
        )
    return Model(
        recipe=recipe,
        tracer=cohort[0].tracer,
        classes=classes,
        simulated=any(entry.simulated for entry in cohort),
        backbone_digest=backbone_digest,
        classifier=classifier,
        statistics=statistics,
        roster=Roster.of(cohort, fingerprints, like=backbone_roster),
        backbone_roster=backbone_roster,
        people=len(set(people_of(cohort))),
        sizes=classifier.class_sizes,
        norms=norms,
    )
