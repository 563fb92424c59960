"""`petvit run`: the main job."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from petvit.classifiers.fitting import UNTOUCHED, fit_classifiers, scored_with
from petvit.classifiers.validation import cross_validate
from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Table
from petvit.errors import PetvitError
from petvit.evaluation.scores import Scores, score
from petvit.evaluation.splits import UNTESTED, Split
from petvit.model.model import fit_model
from petvit.model.roster import backbone_roster, refuse_seen, refuse_shared_scans
from petvit.model.saving import load_model, save_model
from petvit.preprocessing.fingerprint import same_scan
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.report.pages import write_report
from petvit.storage.files import write_text
from petvit.storage.tables import write_table
from petvit.training.loop import train
from petvit.training.team import join
from petvit.workflows.derivatives import identities, protect_inputs, write_derivatives
from petvit.workflows.folding import FoldNetworks, Start
from petvit.workflows.measuring import export_features
from petvit.workflows.preparation import Prepared, prepare
from petvit.workflows.results import (
    FoldResult,
    RunResult,
    notes_on,
    prediction_table,
    training_notes,
    write_history,
    write_metrics,
)
from petvit.workflows.study import Study, divide, plan_study
from petvit.workflows.workspace import Workspace, workspace


def run(
    cohort: Table,
    output: str | Path,
    *,
    tracer: str | None = None,
    positive: str | None = None,
    orientation: str | None = None,
    recipe: str | Path | Recipe = "default",
    settings: Settings = (),
    fold: int | None = None,
    features: bool = False,
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    progress: bool = True,
) -> Any:
    """Cross-validate on a cohort table (a path or a DataFrame), then fit on everyone and save.

    Scans that fail their checks are left out and listed. With `features`, the network's features
    are exported too. With `fold`, only that fold's network is trained, for a later call to gather.
    Returns a `RunResult`, or with `fold` a `FoldResult`.
    """
    team = join(device, train)
    recipe = load_recipe(recipe, settings)
    if positive is not None:
        recipe = recipe.changed({"evaluate.positive": positive})
    if features and recipe.trains:
        raise PetvitError(
            "--features needs a frozen network: a trained one has seen the scans, so any score "
            "made from its features would be inflated"
        )
    if fold is not None and not 0 <= fold <= recipe.evaluate.folds:
        raise PetvitError(
            f"--fold is {fold}; give 0 to {recipe.evaluate.folds}, the last being the final model"
        )
    study = plan_study(read_cohort(cohort, tracer, labelled=True, orientation=orientation), recipe)
    start = Start.of(recipe, study.tracer, team)
    with workspace(
        output,
        "run",
        jobs=jobs,
        progress=progress,
        cache=cache,
        after="preprocess",
        alone=fold is None,
    ) as space:
        if fold is None:
            return run_study(study, start, space, features)
        networks = _networks(study, start, space, 1)[1]
        networks.measure(fold)
        return FoldResult(space.folder, fold)


def _networks(
    study: Study, start: Start, space: Workspace, count: int | None = None
) -> tuple[list[Prepared], FoldNetworks]:
    """Preprocess and split, and make sure that no tested person has been seen before."""
    protect_inputs(study.cohort, space)
    prepared = prepare(study.cohort, study.keys, study.recipe.preprocess, space)
    scans, split = divide(prepared, study)
    cohort, fingerprints = [s.entry for s in scans], np.array([s.fingerprint for s in scans])
    refuse_shared_scans(cohort, same_scan(fingerprints, fingerprints, fingerprints))
    if roster := backbone_roster(study.recipe.encoder.backbone):
        tested = np.flatnonzero(split.folds != UNTESTED).tolist()
        refuse_seen(roster, [cohort[row] for row in tested], fingerprints[tested])
    return prepared, FoldNetworks(study, start, scans, split, space, count)


def run_study(study: Study, start: Start, space: Workspace, export: bool) -> RunResult:
    recipe, folder = study.recipe, space.folder
    prepared, networks = _networks(study, start, space)
    scans, split = networks.scans, networks.split
    for fold in range(split.count + 1):
        networks.measure(fold)

    # For matrices this small, BLAS threads cost more than they give.
    small = len(scans) < 300 and recipe.classifier.unit == "scan"
    with threadpool_limits(1 if small else None, "blas"):
        scores = _scores(networks, space)
        known, final = np.flatnonzero(split.known(split.count)), networks.measure(split.count)
        model = fit_model(
            [scans[row].entry for row in known],
            final.measured[known],
            np.array([scans[row].fingerprint for row in known]),
            study.classes,
            final.recipe,
            final.weights,
            backbone_roster(recipe.encoder.backbone),
        )
    save_model(model, folder / "model")
    if recipe.trains:  # its network now lies in the model's folder, not the cache
        model = load_model(folder)
    tables = write_derivatives(prepared, recipe.preprocess, space)
    notes = notes_on(prepared) + study.notes + training_notes(recipe)
    if capped := sum(scan.ok for scan in prepared) - len(scans):
        notes.append(f"evaluate.per_class left out {capped} scans, which folds.tsv does not list.")

    tested = [s.entry for s, fold in zip(scans, split.folds, strict=True) if fold != UNTESTED]
    answers = {}
    for name, scored in scores.items():
        o = scored.outcomes
        answers[name] = prediction_table(tested, model, o.predicted, o.probabilities)
        answers[name].insert(2, "fold", o.folds)
    predictions = answers[recipe.classifier.primary]
    result = RunResult(folder, *tables, model.simulated, notes, model, predictions, scores)
    export_features(scans, final.measured if export else None, space)
    write_table(folder / "predictions.tsv", predictions)
    write_table(
        folder / "classifiers.tsv", pd.concat(answers, names=["classifier"]).reset_index(level=0)
    )
    write_table(folder / "folds.tsv", _fold_table(scans, split))
    write_metrics(folder / "metrics.json", scores, model, simulated=model.simulated)
    write_text(folder / "recipe.toml", recipe.to_toml())
    history = write_history(folder, networks.histories)
    content = vars(result) | {"scans": prepared, "recipe": recipe, "history": history}
    write_report(result.report, "run", **content)
    return result


def _scores(networks: FoldNetworks, space: Workspace) -> dict[str, Scores]:
    """Of every classifier and, beside a backbone that DINO adapted, of the untouched one."""
    recipe, split = networks.study.recipe, networks.split
    primary, seed = recipe.classifier.primary, recipe.evaluate.seed
    fit = partial(
        fit_classifiers, settings=recipe.classifier, seed=seed, severity=networks.severity
    )
    rows = networks.truth, split.people, split.folds
    untouched = networks.untouched() if recipe.pretrain.epochs and not recipe.votes else None
    with space.stage("Classifiers", split.count * (2 if untouched else 1)) as advance:
        everything = partial(fit, scored_with(primary))
        outcomes = cross_validate(
            lambda n: networks.measure(n).measured, *rows, everything, advance
        )
        if untouched:
            before = cross_validate(lambda _: untouched, *rows, partial(fit, [primary]), advance)
            outcomes[UNTOUCHED] = before[primary]
    return {name: score(answers, seed) for name, answers in outcomes.items()}


def _fold_table(scans: list[Prepared], split: Split) -> pd.DataFrame:
    table = identities([scan.entry for scan in scans]).assign(fold=split.folds)
    return table if split.roles is None else table.assign(split=split.roles)
