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
from petvit.discovery.conversion import Rule
from petvit.discovery.search import Gathered, Search, gather
from petvit.errors import PetvitError
from petvit.evaluation.splits import UNTESTED
from petvit.model.model import fit_model
from petvit.model.roster import backbone_roster, refuse_seen, refuse_shared_scans
from petvit.model.saving import load_model, save_model
from petvit.preprocessing.fingerprint import same_scan
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.training.loop import train
from petvit.training.team import join
from petvit.workflows.cohort import search_of, write_cohort
from petvit.workflows.derivatives import prefixes_of, protect_inputs, write_derivatives
from petvit.workflows.folding import FoldNetworks, Start
from petvit.workflows.measuring import export_features
from petvit.workflows.preparation import Prepared, prepare
from petvit.workflows.publishing import answer_tables, publish
from petvit.workflows.results import FoldResult, RunResult
from petvit.workflows.study import Study, divide, plan_study
from petvit.workflows.summaries import notes_on, training_notes
from petvit.workflows.testing import examine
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
    tables: Table | Sequence[Table] = (),
    label: str | None = None,
    columns: Mapping[str, str] | Sequence[str] = (),
    dates: str | None = None,
    level: int | None = None,
    horizon: float = 36,
    tolerance: float = 3,
    keep_reverters: bool = False,
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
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
    if features and recipe.trains:
        raise PetvitError(
            "--features needs a frozen network: a trained one has seen the scans, so any score "
            "made from its features would be inflated"
        )
    search = search_of(
        tables, label, tracer, columns, dates, level, Rule(horizon, tolerance, keep_reverters)
    )
    table, gathered = _table_of(cohort, search)
    folds = 0 if recipe.evaluate.abnormal or recipe.evaluate.by_site else recipe.evaluate.folds
    study = plan_study(
        read_cohort(table, tracer, labelled=True, orientation=orientation, folds=folds), recipe
    )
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
        if gathered and fold is None:
            listed = write_cohort(gathered, space.folder / "cohort.tsv")
            space.say(str(listed))
            study.notes.append(
                f"{len(listed.exclusions)} scans or people of the folder and its tables are "
                f"not in the cohort; {listed.exclusions_path.name} says why."
            )
        if fold is None:
            return run_study(study, start, space, features)
        networks = _networks(study, start, space, 1)[1]
        if not 0 <= fold <= networks.split.count:
            raise PetvitError(
                f"--fold is {fold}; give 0 to {networks.split.count}, the final model"
            )
        networks.measure(fold)
        return FoldResult(space.folder, fold)


def _table_of(cohort: Table, search: Search) -> tuple[Table, Gathered | None]:
    if isinstance(cohort, pd.DataFrame) or not Path(cohort).expanduser().is_dir():
        if search.tables or search.label or search.columns:
            raise PetvitError("--table, --label and --column go with a folder, not a cohort table")
        return cohort, None
    gathered = gather(Path(cohort).expanduser(), search)
    if "label" not in gathered.cohort:
        raise PetvitError("the scans have no labels; give --table, and --label if it does not show")
    return gathered.cohort, gathered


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
        tested = np.flatnonzero(split.folds[0] != UNTESTED).tolist()
        refuse_seen(roster, [cohort[row] for row in tested], fingerprints[tested])
    return prepared, FoldNetworks(study, start, scans, split, space, count)


def run_study(study: Study, start: Start, space: Workspace, export: bool) -> RunResult:
    recipe, folder = study.recipe, space.folder
    prepared, networks = _networks(study, start, space)
    scans, split = networks.scans, networks.split
    for fold in range(split.count + 1):
        final = networks.measure(fold)
    tables = write_derivatives(prepared, recipe.preprocess, space)

    # For matrices this small, BLAS threads cost more than they give.
    small = len(scans) < 300 and recipe.classifier.unit == "scan"
    with threadpool_limits(1 if small else None, "blas"):
        tested = examine(networks, prefixes_of(prepared, scans))
        known = np.flatnonzero(split.known(split.count))
        model = fit_model(
            [scans[row].entry for row in known],
            final.measured[known],
            np.array([scans[row].fingerprint for row in known]),
            study.classes,
            final.recipe,
            final.weights,
            backbone_roster(recipe.encoder.backbone),
            tested.norms,
        )
    save_model(model, folder / "model")
    # A trained network now lies in the model's folder, and no longer depends on the cache.
    model = load_model(folder) if recipe.trains else replace(model, folder=folder / "model")
    notes = notes_on(prepared) + study.notes + training_notes(recipe)
    if capped := sum(scan.ok for scan in prepared) - len(scans):
        notes.append(f"evaluate.per_class left out {capped} scans, which folds.tsv does not list.")
    answers = answer_tables(networks, model, tested.scores)
    result = RunResult(
        folder,
        *tables,
        model.simulated,
        notes,
        model,
        answers[recipe.classifier.primary],
        tested.scores,
        tested.maps.regions(),
        tested.review,
    )
    export_features(scans, final.measured if export else None, space)
    publish(result, answers, tested.maps, networks, prepared)
    return result
