"""Test a study's classifiers fold by fold, and explain each scan by the model that tested it."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from petvit.classifiers.fitting import (
    UNTOUCHED,
    Classifier,
    Measurements,
    Voter,
    fit_classifiers,
    scored_with,
)
from petvit.classifiers.validation import cross_validate
from petvit.evaluation.scores import Outcomes, Scores, score
from petvit.explanation.evidence import Explainer
from petvit.model.norms import Norms
from petvit.workflows.explaining import GroupMaps, explain, norms_of, write_maps
from petvit.workflows.folding import FoldNetworks
from petvit.workflows.review import Review, review


@dataclass(frozen=True, eq=False)
class Examined:
    scores: dict[str, Scores]
    maps: GroupMaps
    review: Review
    norms: Norms  # of the final model's scans


def examine(networks: FoldNetworks, prefixes: list[str]) -> Examined:
    """`prefixes` name each scan's files."""
    study, split, space, scans = networks.study, networks.split, networks.space, networks.scans
    recipe, truth, first = study.recipe, networks.truth, split.folds[0]
    primary, seed, least = recipe.classifier.primary, recipe.evaluate.seed, networks.severity[0]
    fit = partial(
        fit_classifiers, settings=recipe.classifier, seed=seed, severity=networks.severity
    )
    final = networks.measure(split.count).measured
    parts = {
        fold: norms_of([scans[row] for row in rows], final[rows], study.classes, recipe, space)
        for fold in np.unique(first).tolist()
        for rows in [np.flatnonzero(first == fold)]
    }
    maps, held_out = GroupMaps(study.classes), {}

    def norms_without(fold: int) -> Norms:
        return reduce(add, (part for other, part in parts.items() if other != fold))

    def after(fold: int, fitted: dict[str, Classifier | Voter]) -> None:
        if fold in parts:
            classifier, measured = fitted[primary], networks.measure(fold).measured
            held_out[fold] = classifier.held_out
            inputs = measured.read_by(primary)[(first != fold) & (truth == least)].mean(
                axis=0, dtype=np.float32
            )
            volume = norms_without(fold).baseline(least)[1]
            explainer = Explainer(
                classifier, networks.extractor(fold), networks.severity, inputs, volume
            )
            for row in np.flatnonzero(first == fold):
                own = explain(scans[row], measured[np.array([row])], explainer, space)
                write_maps(own, prefixes[row], study.tracer, space)
                maps.add(scans[row].entry, own)
        advance()

    def own_features(fold: int) -> Measurements:
        return networks.measure(fold).measured

    with space.stage("Testing", split.count) as advance:
        rounds = [
            cross_validate(
                own_features, truth, split.people, folds, partial(fit, scored_with(primary)), after
            )
            for folds in split.folds
        ]
    if recipe.pretrain.epochs and not recipe.votes:
        untouched = networks.untouched()
        for answers, folds in zip(rounds, split.folds, strict=True):
            before = cross_validate(
                lambda _: untouched, truth, split.people, folds, partial(fit, [primary])
            )
            answers[UNTOUCHED] = before[primary]
    scores = {name: score([answers[name] for answers in rounds], seed) for name in rounds[0]}

    with space.stage("Permutations", recipe.evaluate.permutations) as advance:

        def refit(labels: np.ndarray) -> Outcomes:
            shuffled = cross_validate(
                own_features, labels, split.people, first, partial(fit, [primary])
            )[primary]
            advance()
            return shuffled

        cohort = [scan.entry for scan in scans]
        checks = review(
            cohort, study.classes, split, scores, primary, held_out, recipe.evaluate, refit
        )
    return Examined(scores, maps, checks, norms_without(split.count if split.roles is None else 0))
