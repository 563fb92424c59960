"""`petvit run`: the main job."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Table
from petvit.commands.cohort import protect_tables, write_cohort
from petvit.discovery.options import Search, search_of
from petvit.discovery.search import Gathered, gather
from petvit.errors import PetvitError
from petvit.evaluation.splits import UNTESTED
from petvit.execution.pools import Scheduler
from petvit.execution.workspace import Workspace
from petvit.model.aliases import alias_notes
from petvit.model.model import fit_model
from petvit.model.roster import backbone_roster, check_unseen
from petvit.model.saving import load_model, save_model
from petvit.outputs.derivatives import prefixes_of, write_derivatives
from petvit.outputs.results import FoldResult, RunResult
from petvit.outputs.study import answer_tables, publish
from petvit.outputs.summaries import notes_on, training_notes
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.stages.extract import export_features
from petvit.stages.preprocess import Preprocessing
from petvit.stages.preprocessed import PreprocessedScan, entries_of, fingerprints_of
from petvit.study.cross_validation import examine
from petvit.study.design import Study, check_copies, divide, plan_study
from petvit.study.networks import FoldNetworks, InitialEncoder
from petvit.training.loop import train
from petvit.training.team import join


def run(
    cohort: Table,
    output: str | Path,
    *,
    tracer: str | None = None,
    positive: str | None = None,
    control: str | None = None,
    orientation: str | None = None,
    recipe: str | Path | Recipe = "default",
    settings: Settings = (),
    fold: int | None = None,
    features: bool = False,
    tables: Table | Sequence[Table] = (),
    label: str | None = None,
    columns: Mapping[str, str] | Sequence[str] = (),
    meanings: Mapping[str, str] | Sequence[str] = (),
    keep: Sequence[str] = (),
    dates: str | None = None,
    level: int | None = None,
    horizon: float = 36,
    tolerance: float = 3,
    keep_reverters: bool = False,
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    scheduler: Scheduler = None,
    progress: bool = True,
) -> Any:
    """Cross-validate on a cohort table (a path or a DataFrame), then fit on everyone and save.

    Scans that fail their checks are left out and listed. With `features`, the network's features
    are exported too. With `fold`, only that fold's network is trained, for a later call to gather.
    A folder in place of the table is searched as by `petvit.cohort`, with the same options.
    Returns a `RunResult`, or with `fold` a `FoldResult`.
    """
    team = join(device, train)
    recipe = load_recipe(recipe, settings)
    if positive is not None:
        recipe = recipe.changed({"evaluate.positive": positive})
    if control is not None:
        recipe = recipe.changed({"evaluate.control": control})
    if features and recipe.trains:
        raise PetvitError(
            "--features needs a frozen network: a trained one has seen the scans, so any score "
            "made from its features would be inflated"
        )
    search = search_of(
        tables,
        label,
        tracer,
        columns,
        dates,
        level,
        horizon,
        tolerance,
        keep_reverters,
        meanings,
        keep,
    )
    table, gathered = _table_of(cohort, search)
    folds = 0 if recipe.evaluate.abnormal or recipe.evaluate.by_site else recipe.evaluate.folds
    study = plan_study(
        read_cohort(table, tracer, labelled=True, orientation=orientation, folds=folds), recipe
    )
    workspace = Workspace(output, "run", jobs, progress, cache, scheduler, cohort)
    start = InitialEncoder.of(recipe, study.tracer, team, device)
    if fold is not None:
        return _train_fold(study, start, workspace, fold)
    if gathered:
        protect_tables(search, workspace.folder / "cohort.tsv")
        with workspace.claimed():
            listed = write_cohort(gathered, workspace.folder / "cohort.tsv")
        workspace.say(str(listed))
        study.notes.append(
            f"{len(listed.exclusions)} scans or people of the folder and its tables are "
            f"not in the cohort; {listed.exclusions_path.name} says why."
        )
    workspace.protect(*search.tables)
    return run_study(study, start, workspace, features)


def run_study(study: Study, start: InitialEncoder, workspace: Workspace, export: bool) -> RunResult:
    recipe = study.recipe
    if recipe.trains and Path(recipe.encoder.backbone) == (
        own := workspace.folder / "model/backbone"
    ):
        raise PetvitError(f"the output would overwrite the backbone {own}; give another folder")
    seen = backbone_roster(recipe.encoder.backbone)
    network = start.encoder.extractor.identity if start.encoder else start.weights
    result = _preparation(study, workspace).then(
        lambda prepared: _study(_networks(study, start, prepared, workspace), prepared, export),
        *(recipe.model_dump(), study.notes, export, network, seen and vars(seen)),
    )
    return replace(result, model=load_model(workspace.folder))


def _table_of(cohort: Table, search: Search) -> tuple[Table, Gathered | None]:
    if isinstance(cohort, pd.DataFrame) or not Path(cohort).expanduser().is_dir():
        if search.tables or search.label or search.columns or search.meanings or search.keep:
            raise PetvitError(
                "--table, --label, --column, --meaning and --keep go with a folder, not a cohort "
                "table"
            )
        return cohort, None
    gathered = gather(Path(cohort).expanduser(), search)
    if "label" not in gathered.cohort:
        raise PetvitError("the scans have no labels; give --table, and --label if it does not show")
    return gathered.cohort, gathered


def _preparation(study: Study, workspace: Workspace) -> Preprocessing:
    preparation = Preprocessing(study.cohort, study.recipe.preprocess, workspace)
    check_copies(study, preparation.keys)
    return preparation


def _train_fold(study: Study, start: InitialEncoder, workspace: Workspace, fold: int) -> FoldResult:
    preparation = _preparation(study, workspace)
    with workspace.claimed(alone=False):
        networks = _networks(study, start, preparation.scans(), workspace, 1)
        if not 0 <= fold <= networks.split.count:
            raise PetvitError(
                f"--fold is {fold}; give 0 to {networks.split.count}, the final model"
            )
        networks.measure(fold)
    return FoldResult(workspace.folder, fold)


def _networks(
    study: Study,
    start: InitialEncoder,
    prepared: list[PreprocessedScan],
    workspace: Workspace,
    count: int | None = None,
) -> FoldNetworks:
    """Split the scans, and make sure that no tested person has been seen before."""
    scans, split = divide(prepared, study)
    cohort, fingerprints = entries_of(scans), fingerprints_of(scans)
    if roster := backbone_roster(study.recipe.encoder.backbone):
        tested = np.flatnonzero(split.folds[0] != UNTESTED).tolist()
        check_unseen(roster, [cohort[row] for row in tested], fingerprints[tested])
    return FoldNetworks(study, start, scans, split, workspace, count)


def _study(networks: FoldNetworks, prepared: list[PreprocessedScan], export: bool) -> RunResult:
    study, scans, split, workspace = (
        networks.study,
        networks.scans,
        networks.split,
        networks.workspace,
    )
    recipe = study.recipe
    for fold in range(split.count + 1):
        final = networks.measure(fold)
    tables = write_derivatives(prepared, recipe.preprocess, workspace)

    # For matrices this small, BLAS threads cost more than they give.
    small = len(scans) < 300 and recipe.classifier.unit == "scan"
    with threadpool_limits(1 if small else None, "blas"):
        tested = examine(networks, prefixes_of(prepared, scans))
        rows = np.flatnonzero(split.known(split.count))
        known = [scans[row] for row in rows]
        with workspace.stage("Final model", int(not small)) as advance:
            model = fit_model(
                entries_of(known),
                final.measured if len(known) == len(scans) else final.measured[rows],
                fingerprints_of(known),
                study.classes,
                final.recipe,
                final.weights,
                backbone_roster(recipe.encoder.backbone),
                tested.norms,
            )
            advance()
    save_model(model, workspace.draft)
    notes = notes_on(prepared) + study.notes + training_notes(recipe)
    notes += alias_notes(entries_of(scans), "each set is one person, and was kept in one fold")
    if capped := sum(scan.ok for scan in prepared) - len(scans):
        notes.append(f"evaluate.per_class left out {capped} scans, which folds.tsv does not list.")
    answers = answer_tables(networks, model, tested.scores)
    common = workspace.folder, *tables, model.simulated, notes
    own = answers[recipe.classifier.primary], tested.scores, tested.maps.regions(), tested.review
    export_features(scans, final.measured if export else None, workspace)
    return publish(RunResult(*common, model, *own), answers, tested.maps, networks, prepared)
