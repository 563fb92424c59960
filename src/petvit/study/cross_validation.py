"""Test a study's classifiers fold by fold, and explain each scan by the model that tested it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from petvit.estimators.fitting import (
    UNTOUCHED,
    Classifier,
    Voter,
    fit_classifiers,
    scored_with,
)
from petvit.estimators.validation import Fit, cross_validate
from petvit.evaluation.permutation import mean_auc
from petvit.evaluation.scores import Scores, score
from petvit.evaluation.splits import UNTESTED
from petvit.execution.parallel import in_order
from petvit.execution.tasks import installation
from petvit.explanation.evidence import Explainer
from petvit.model.norms import Norms
from petvit.outputs.derivatives import file_names
from petvit.stages.explain import (
    GroupMaps,
    MapSums,
    attention_maps,
    evidence_map,
    norms_of,
    pool_for,
    write_maps,
)
from petvit.stages.extract import attention_of, features_key, slicer_for
from petvit.stages.preprocessed import entries_of
from petvit.storage.cache import key_of
from petvit.study.confounds import Review, review
from petvit.study.networks import FoldNetworks


@dataclass(frozen=True, eq=False)
class Examined:
    scores: dict[str, Scores]
    maps: GroupMaps
    review: Review
    norms: Norms  # of the final model's scans


def examine(networks: FoldNetworks, prefixes: list[str]) -> Examined:
    """`prefixes` name each scan's files."""
    study, split, workspace, scans = (
        networks.study,
        networks.split,
        networks.workspace,
        networks.scans,
    )
    recipe, truth, first = study.recipe, networks.truth, split.folds[0]
    primary, seed, least = recipe.classifier.primary, recipe.evaluate.seed, networks.severity[0]
    fit = partial(
        fit_classifiers, settings=recipe.classifier, seed=seed, severity=networks.severity
    )
    sums, held_out, parts = MapSums(), {}, dict[int, Norms]()

    def norms_without(fold: int) -> Norms:
        return reduce(add, (part for other, part in parts.items() if other != fold))

    def after(fold: int, fitted: dict[str, Classifier | Voter]) -> None:
        if fold in parts:
            held_out[fold] = fitted[primary].held_out
            rows, inputs = (
                (first != fold) & (truth == least),
                networks.features(fold).read_by(primary),
            )
            explainer = Explainer(
                fitted[primary],
                networks.encoder(fold).extractor,
                networks.severity,
                inputs[rows].mean(axis=0, dtype=np.float32),
                norms_without(fold).baseline(least)[1],
            )
            _explain(networks, fold, explainer, prefixes, sums, advance)
        else:
            for _ in range((split.folds == fold).sum()):
                advance()

    with workspace.stage("Testing", int((split.folds != UNTESTED).sum())) as advance:
        final, folds = networks.features(split.count), np.unique(first).tolist()

        def norms_in(fold: int) -> Norms:
            rows = np.flatnonzero(first == fold)
            return norms_of(
                [scans[row] for row in rows], final[rows], study.classes, recipe, workspace
            )

        with workspace.threads(len(folds)) as pool:
            parts.update(zip(folds, in_order(norms_in, folds, pool), strict=True))
        every = partial(fit, scored_with(primary))
        rounds = [
            cross_validate(networks.features, truth, split.people, numbers, every, after)
            for numbers in split.folds
        ]
    alone = partial(fit, [primary])
    if recipe.pretrain.epochs and not recipe.votes:
        untouched = networks.untouched()
        for answers, numbers in zip(rounds, split.folds, strict=True):
            before = cross_validate(lambda _: untouched, truth, split.people, numbers, alone)
            answers[UNTOUCHED] = before[primary]
    scores = {name: score([answers[name] for answers in rounds], seed) for name in rounds[0]}
    refit = partial(_refitted, networks, alone)
    checks = review(
        entries_of(scans), study.classes, split, scores, primary, held_out, recipe.evaluate, refit
    )
    maps = sums.means(study.classes, networks.severity, slicer_for(recipe, study.tracer))
    return Examined(scores, maps, checks, norms_without(split.count if split.roles is None else 0))


def _explain(
    networks: FoldNetworks,
    fold: int,
    explainer: Explainer,
    prefixes: list[str],
    sums: MapSums,
    advance: Callable[[], None],
) -> None:
    """Write the maps of a fold's scans, and add them to the sums."""
    workspace, encoder, measured = (
        networks.workspace,
        networks.encoder(fold),
        networks.features(fold),
    )

    def explain(row: int) -> tuple[np.ndarray, np.ndarray | None]:
        scan, names = networks.scans[row], file_names(prefixes[row], networks.study.tracer)
        volume, cells = scan.volume(workspace.cache), attention_of(scan, encoder, workspace)
        maps = evidence_map(scan, volume, measured[np.array([row])], explainer, workspace)
        key = key_of(installation(), features_key(scan, encoder.extractor))
        if cells is not None and not workspace.draft.keeps(key, names["attention"], names["heads"]):
            maps |= attention_maps(cells, encoder.extractor.slicer)
        write_maps(maps, names, workspace)
        return maps["evidence"], cells

    rows = np.flatnonzero(networks.split.folds[0] == fold).tolist()
    with pool_for(explainer, len(rows), workspace) as pool:
        for row, explained in zip(rows, in_order(explain, rows, pool), strict=True):
            sums.add(networks.scans[row].entry, *explained)
            advance()


def _refitted(networks: FoldNetworks, fit: Fit, shuffles: np.ndarray) -> np.ndarray:
    """The AUC under each row of labels. They can take hours, so each is kept in the cache."""
    workspace, split, recipe = networks.workspace, networks.split, networks.study.recipe
    folds, keys = split.folds[0], [scan.key for scan in networks.scans]
    weights = [networks.measure(fold).weights for fold in range(split.count)]
    study = key_of(installation(), keys, weights, recipe.model_dump(), folds, split.people)

    def auc(labels: np.ndarray) -> np.ndarray:
        [outcomes] = cross_validate(networks.features, labels, split.people, folds, fit).values()
        return mean_auc(outcomes, outcomes.truth[None])

    aucs = []
    with workspace.stage("Permutations", len(shuffles)) as advance:
        for labels in shuffles:
            aucs.append(workspace.cache.array(key_of(study, labels), partial(auc, labels)))
            advance()
    return np.concatenate(aucs)
