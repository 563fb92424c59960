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
from petvit.discovery.options import Search, search_of
from petvit.discovery.search import Gathered, gather
from petvit.errors import PetvitError
from petvit.evaluation.splits import UNTESTED
from petvit.model.aliases import alias_notes
from petvit.model.model import fit_model
from petvit.model.roster import backbone_roster, refuse_seen
from petvit.model.saving import load_model, save_model
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.training.loop import train
from petvit.training.team import join
from petvit.workflows.cohort import protect_tables, write_cohort
from petvit.workflows.derivatives import prefixes_of, write_derivatives
from petvit.workflows.folding import FoldNetworks, Start
from petvit.workflows.measuring import export_features
from petvit.workflows.pools import Scheduler
from petvit.workflows.preparation import Preparation
from petvit.workflows.prepared import Prepared, entries_of, fingerprints_of
from petvit.workflows.publishing import answer_tables, publish
from petvit.workflows.results import FoldResult, RunResult
from petvit.workflows.study import Study, divide, plan_study, refuse_copies
from petvit.workflows.summaries import notes_on, training_notes
from petvit.workflows.testing import examine
from petvit.workflows.workspace import Workspace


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
    space = Workspace(output, "run", jobs, progress, cache, scheduler, cohort)
    start = Start.of(recipe, study.tracer, team, device)
    if fold is not None:
        return _train_fold(study, start, space, fold)
    if gathered:
        protect_tables(search, space.folder / "cohort.tsv")
        with space.claimed():
            listed = write_cohort(gathered, space.folder / "cohort.tsv")
        space.say(str(listed))
        study.notes.append(
            f"{len(listed.exclusions)} scans or people of the folder and its tables are "
            f"not in the cohort; {listed.exclusions_path.name} says why."
        )
    space.protect(*search.tables)
    return run_study(study, start, space, features)


def run_study(study: Study, start: Start, space: Workspace, export: bool) -> RunResult:
    recipe = study.recipe
    if recipe.trains and Path(recipe.encoder.backbone) == (own := space.folder / "model/backbone"):
        raise PetvitError(f"the output would overwrite the backbone {own}; give another folder")
    seen = backbone_roster(recipe.encoder.backbone)
    network = start.encoder.extractor.identity if start.encoder else start.weights
    result = _preparation(study, space).then(
        lambda prepared: _study(_networks(study, start, prepared, space), prepared, export),
        *(recipe.model_dump(), study.notes, export, network, seen and vars(seen)),
    )
    return replace(result, model=load_model(space.folder))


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


def _preparation(study: Study, space: Workspace) -> Preparation:
    preparation = Preparation(study.cohort, study.recipe.preprocess, space)
    refuse_copies(study, preparation.keys)
    return preparation


def _train_fold(study: Study, start: Start, space: Workspace, fold: int) -> FoldResult:
    preparation = _preparation(study, space)
    with space.claimed(alone=False):
        networks = _networks(study, start, preparation.scans(), space, 1)
        if not 0 <= fold <= networks.split.count:
            raise PetvitError(
                f"--fold is {fold}; give 0 to {networks.split.count}, the final model"
            )
        networks.measure(fold)
    return FoldResult(space.folder, fold)


def _networks(
    study: Study, start: Start, prepared: list[Prepared], space: Workspace, count: int | None = None
) -> FoldNetworks:
    """Split the scans, and make sure that no tested person has been seen before."""
    scans, split = divide(prepared, study)
    cohort, fingerprints = entries_of(scans), fingerprints_of(scans)
    if roster := backbone_roster(study.recipe.encoder.backbone):
        tested = np.flatnonzero(split.folds[0] != UNTESTED).tolist()
        refuse_seen(roster, [cohort[row] for row in tested], fingerprints[tested])
    return FoldNetworks(study, start, scans, split, space, count)


def _study(networks: FoldNetworks, prepared: list[Prepared], export: bool) -> RunResult:
    study, scans, split, space = networks.study, networks.scans, networks.split, networks.space
    recipe = study.recipe
    for fold in range(split.count + 1):
        final = networks.measure(fold)
    tables = write_derivatives(prepared, recipe.preprocess, space)

    # For matrices this small, BLAS threads cost more than they give.
    small = len(scans) < 300 and recipe.classifier.unit == "scan"
    with threadpool_limits(1 if small else None, "blas"):
        tested = examine(networks, prefixes_of(prepared, scans))
        rows = np.flatnonzero(split.known(split.count))
        known = [scans[row] for row in rows]
        with space.stage("Final model", int(not small)) as advance:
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
    save_model(model, space.draft)
    notes = notes_on(prepared) + study.notes + training_notes(recipe)
    notes += alias_notes(entries_of(scans), "each set is one person, and was kept in one fold")
    if capped := sum(scan.ok for scan in prepared) - len(scans):
        notes.append(f"evaluate.per_class left out {capped} scans, which folds.tsv does not list.")
    answers = answer_tables(networks, model, tested.scores)
    common = space.folder, *tables, model.simulated, notes
    own = answers[recipe.classifier.primary], tested.scores, tested.maps.regions(), tested.review
    export_features(scans, final.measured if export else None, space)
    return publish(RunResult(*common, model, *own), answers, tested.maps, networks, prepared)
