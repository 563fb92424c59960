"""Each fold's network, and what it makes of a study's scans."""

from dataclasses import dataclass

from petvit.classifiers.fitting import Measurements
from petvit.cohorts.labels import severity_order
from petvit.evaluation.splits import Split
from petvit.model.model import class_numbers
from petvit.recipe import Recipe
from petvit.training.objective import Figures
from petvit.training.team import Team
from petvit.workflows.measuring import Extractor, extractor_for, measure
from petvit.workflows.networks import Trainers, starting_weights
from petvit.workflows.preparation import Prepared
from petvit.workflows.study import Study
from petvit.workflows.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Start:
    """The recipe's network before any training. Loading it first finds missing weights early."""

    team: Team
    weights: str
    extractor: Extractor | None  # unless it is to be fine-tuned

    @classmethod
    def of(cls, recipe: Recipe, tracer: str, team: Team) -> "Start":
        if recipe.votes:
            return cls(team, starting_weights(recipe, tracer), None)
        extractor = extractor_for(recipe, tracer, str(team.device))
        return cls(team, extractor.weights, extractor)


@dataclass(frozen=True, eq=False)
class Measured:
    recipe: Recipe  # whose backbone is the network that was used
    weights: str
    measured: Measurements


class FoldNetworks:
    """A frozen network serves every fold. A trained one sees only its fold's training people."""

    def __init__(
        self,
        study: Study,
        start: Start,
        scans: list[Prepared],
        split: Split,
        space: Workspace,
        count: int | None,
    ) -> None:
        self.study, self.start, self.scans, self.split, self.space = (
            study,
            start,
            scans,
            split,
            space,
        )
        self.truth = class_numbers([scan.entry for scan in scans], study.classes)
        self.severity = severity_order(study.classes)
        self.histories: dict[str, dict[str, list[Figures]]] = {}
        count = count or (split.count + 1 if split.roles is None else 1)
        self._trainers = Trainers(study.recipe, start.weights, scans, space, start.team, count)
        self._done: dict[int, Measured] = {}

    def measure(self, fold: int) -> Measured:
        """All scans, as a fold's network sees them. The fold after the last is the final model."""
        recipe, split = self.study.recipe, self.split
        fold = fold if recipe.trains and split.roles is None else 0
        if fold in self._done:
            return self._done[fold]
        if recipe.trains:
            title = (
                "final model" if fold == split.count or split.roles is not None else f"fold {fold}"
            )
            validation = split.validation(fold) if recipe.votes else None
            trained = self._trainers.train(
                title, split.known(fold), validation, self.truth, self.severity
            )
            self.histories[title], recipe = trained.history, trained.within(recipe)
            extractor = extractor_for(recipe, self.study.tracer, str(self.start.team.device))
            done = Measured(recipe, extractor.weights, measure(self.scans, extractor, self.space))
        else:
            done = Measured(recipe, self.start.weights, self.untouched())
        return self._done.setdefault(fold, done)

    def extractor(self, fold: int) -> Extractor:
        if not self.study.recipe.trains:
            assert self.start.extractor
            return self.start.extractor
        return extractor_for(
            self.measure(fold).recipe, self.study.tracer, str(self.start.team.device)
        )

    def untouched(self) -> Measurements:
        assert self.start.extractor
        return measure(self.scans, self.start.extractor, self.space)
