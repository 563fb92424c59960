"""A trained model, with everything that `predict` needs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.labels import severity_order
from petvit.estimators.decision_functions import Statistics
from petvit.estimators.fitting import Classifier, Voter
from petvit.model.map_settings import OLDER_MODELS, MapSettings
from petvit.model.normative import NormativeReference
from petvit.model.outliers import OutlierCheck
from petvit.model.subjects import TrainingSubjects
from petvit.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model.

    Attributes:
        recipe: The settings under which it preprocesses and reads scans.
        tracer: The tracer of its training scans.
        classes: Its classes, with the positive one last.
        simulated: Whether any training scan was simulated.
        backbone_digest: The SHA-256 of its network's weights.
        classifier: The fitted primary classifier.
        statistics: For an ELM, the sums from which `update` solves its read-out again.
        subjects: Whom it was trained on.
        people: How many they are. Someone with two subject names counts once.
        sizes: The number of scans in each class, those that `update` added included.
        backbone_subjects: Whom its backbone was pretrained on before the study, if anyone.
        normative: The training scans' means. A model of format 1 has none.
        outlier_check: Tells which scans it cannot judge. Formats 1 and 2 have none.
        map_settings: Where its evidence starts, and the colour scales of its maps.
        folder: Where it is saved.
        digest: A hash of its saved description, which identifies it in caches.
    """

    recipe: Recipe
    tracer: str
    classes: tuple[str, ...]
    simulated: bool
    backbone_digest: str
    classifier: Classifier | Voter
    statistics: Statistics | None
    subjects: TrainingSubjects
    people: int
    sizes: np.ndarray
    backbone_subjects: TrainingSubjects | None
    normative: NormativeReference | None
    outlier_check: OutlierCheck | None
    map_settings: MapSettings = OLDER_MODELS
    folder: Path | None = None
    digest: str = ""

    @property
    def added(self) -> int:
        """The number of scans that `update` has added."""
        return int(self.sizes.sum() - self.classifier.class_sizes.sum())

    @property
    def everyone(self) -> TrainingSubjects:
        """The subjects whom the classifier or its backbone was trained on."""
        return self.subjects.joined(self.backbone_subjects)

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
        """The training prevalence and the rule that turns probabilities into a class, in words."""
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
    """Return the place of each scan's label among the `classes`."""
    return np.array([classes.index(entry.label) for entry in cohort])


def people_of(cohort: Cohort) -> np.ndarray:
    """Return each scan's person, as the `groups` that folds keep together."""
    return np.array([entry.person for entry in cohort])
