"""Each fold's network, and what it makes of a study's scans."""

from dataclasses import dataclass

from petvit.cohorts.labels import severity_order
from petvit.estimators.fitting import Features
from petvit.evaluation.splits import Split
from petvit.execution.workspace import Workspace
from petvit.model.model import class_numbers
from petvit.recipe import Recipe
from petvit.stages.extract import Encoder, measure
from petvit.stages.preprocessed import PreprocessedScan, entries_of
from petvit.stages.train import Trainers, check_trainable, starting_weights
from petvit.study.design import Study
from petvit.training.objective import Figures
from petvit.training.team import Team


@dataclass(frozen=True, eq=False)
class InitialEncoder:
    """The recipe's network before any training. Loading it first finds missing weights early."""

    team: Team
    device: str
    weights: str
    encoder: Encoder | None  # unless it is to be fine-tuned

    @classmethod
    def of(cls, recipe: Recipe, tracer: str, team: Team, device: str) -> "InitialEncoder":
        if recipe.votes:
            return cls(team, device, starting_weights(recipe, tracer), None)
        encoder = Encoder.of(recipe, tracer, device)
        check_trainable(encoder.extractor.network, recipe)
        return cls(team, device, encoder.extractor.weights, encoder)


@dataclass(frozen=True, eq=False)
class FoldFeatures:
    recipe: Recipe  # whose backbone is the network that was used
    weights: str
    measured: Features


class FoldNetworks:
    """A frozen network serves every fold. A trained one sees only its fold's training people."""

    def __init__(
        self,
        study: Study,
        start: InitialEncoder,
        scans: list[PreprocessedScan],
        split: Split,
        workspace: Workspace,
        count: int | None,
    ) -> None:
        self.study, self.start, self.scans = study, start, scans
        self.split, self.workspace = split, workspace
        self.truth = class_numbers(entries_of(scans), study.classes)
        self.severity = severity_order(study.classes, study.recipe.evaluate.control)
        self.histories: dict[str, dict[str, list[Figures]]] = {}
        count = count or (split.count + 1 if split.roles is None else 1)
        self._trainers = Trainers(study.recipe, start.weights, scans, workspace, start.team, count)
        self._done: dict[int, FoldFeatures] = {}
        self._loaded = start.encoder  # one at a time, to save memory

    def measure(self, fold: int) -> FoldFeatures:
        """All scans, as a fold's network sees them. The fold after the last is the final model."""
        recipe, split = self.study.recipe, self.split
        fold = fold if recipe.trains and split.roles is None else 0
        if fold not in self._done:
            if recipe.trains:
                final = fold == split.count or split.roles is not None
                title = "final model" if final else f"fold {fold}"
                validation = split.validation(fold) if recipe.votes else None
                trained = self._trainers.train(
                    title, split.known(fold), validation, self.truth, self.severity
                )
                self.histories[title], recipe = trained.history, trained.within(recipe)
            encoder = self._load(recipe)
            measured = measure(self.scans, encoder, self.workspace)
            self._done[fold] = FoldFeatures(recipe, encoder.extractor.weights, measured)
        return self._done[fold]

    def features(self, fold: int) -> Features:
        return self.measure(fold).measured

    def encoder(self, fold: int) -> Encoder:
        return self._load(self.measure(fold).recipe)

    def untouched(self) -> Features:
        assert self.start.encoder
        return measure(self.scans, self.start.encoder, self.workspace)

    def _load(self, recipe: Recipe) -> Encoder:
        if not self._loaded or self._loaded.recipe.encoder != recipe.encoder:
            self._loaded = Encoder.of(recipe, self.study.tracer, self.start.device)
        return self._loaded
