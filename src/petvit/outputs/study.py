"""Write a study's tables, maps, figures and report."""

import pandas as pd
from matplotlib.figure import Figure

from petvit.evaluation.scores import Scores
from petvit.evaluation.splits import UNTESTED
from petvit.explanation.maps import GroupMaps
from petvit.features.block import NETWORK
from petvit.model.aliases import alias_notes, aliases_in
from petvit.model.model import Model
from petvit.outputs.brains import BrainView, brain_views
from petvit.outputs.derivatives import bids_labels, identities, write_derivatives
from petvit.outputs.figures import training_figure
from petvit.outputs.flow import flow_figure, flow_table, study_flow
from petvit.outputs.methods import study_methods
from petvit.outputs.notes import training_notes
from petvit.outputs.performance import write_performance
from petvit.outputs.results import RunResult
from petvit.outputs.study_figures import tsne_figure
from petvit.outputs.summaries import (
    prediction_table,
    write_history,
    write_summary,
)
from petvit.stages.preprocessed import PreprocessedScan, entries_of
from petvit.storage.tables import write_table
from petvit.study.confounds import ConfoundChecks
from petvit.study.networks import FoldNetworks


def write_study(
    everyone: list[PreprocessedScan],
    networks: FoldNetworks,
    scores: dict[str, Scores],
    review: ConfoundChecks,
    maps: GroupMaps,
    model: Model,
) -> RunResult:
    """Write a study's derivatives, tables, figures and report.

    Args:
        everyone: All the cohort's scans, those that failed or were left out included.
        networks: The scans that took part, with their folds and features.
        scores: Each classifier's cross-validated scores.
        review: The checks for confounds.
        maps: The mean evidence and attention.
        model: The final model.
    """
    recipe, scans = networks.study.recipe, networks.scans
    notes = networks.study.notes + training_notes(recipe)
    notes += alias_notes(entries_of(scans), "each set is one person, and was kept in one fold")
    if capped := sum(scan.ok for scan in everyone) - len(scans):
        notes.append(f"evaluate.per_class left out {capped} scans, which folds.tsv does not list.")
    predictions = _prediction_tables(networks, model, scores)
    result = RunResult(
        **vars(write_derivatives(everyone, recipe.preprocess, networks.workspace, notes)),
        model=model,
        predictions=predictions[recipe.classifier.primary],
        scores=scores,
        regions=maps.regions(),
        review=review,
    )
    _write_tables(result, predictions, networks)
    return _write_report(result, maps, networks, everyone)


def _prediction_tables(
    networks: FoldNetworks, model: Model, scores: dict[str, Scores]
) -> dict[str, pd.DataFrame]:
    """Each classifier's predictions, from the first round of folds."""
    folds = networks.split.folds[0]
    tested = [
        scan.entry for scan, fold in zip(networks.scans, folds, strict=True) if fold != UNTESTED
    ]
    tables = {}
    for name, scored in scores.items():
        own = scored.predictions
        columns = networks.study.outcome.columns(own.predicted, own.probabilities, model.classes)
        tables[name] = prediction_table(tested, columns)
        tables[name].insert(2, "fold", own.folds)
    return tables


def _write_report(
    result: RunResult,
    maps: GroupMaps,
    networks: FoldNetworks,
    everyone: list[PreprocessedScan],
) -> RunResult:
    workspace, scores, split = networks.workspace, result.scores, networks.split
    recipe, classes = networks.study.recipe, result.model.classes
    history = write_history(workspace, networks.histories)

    views, outcome = brain_views(maps.overall, result.model), networks.study.outcome
    figures = outcome.figures(scores, classes)
    # A fine-tuned network has been told the labels, so its own picture of them would flatter it.
    points = networks.features(split.count)["regional" if recipe.votes else NETWORK]
    figures["tsne"] = tsne_figure(points, networks.labels, classes, recipe.evaluate.seed)
    figures |= _brain_figures(views, result.model)
    flow = study_flow(networks.study, everyone, networks.scans, split)
    figures["flow"] = flow_figure(flow)
    write_table(workspace.staging / "tables/flow.tsv", flow_table(flow))
    workspace.staging.retire_like("figures", r"class-[^\W_]+_evidence\.(svg|pdf)")
    if len(history):
        figures |= {stage: training_figure(rows) for stage, rows in history.groupby("stage")}
    content = write_performance(
        workspace.staging,
        result.model,
        scores,
        result.review,
        figures,
        study_methods(result.model, recipe, split.count, result.simulated),
        result.simulated,
        same_person=aliases_in(entries_of(networks.scans)),
    )
    content |= {"split": split, "views": views, "flow": flow, "section": outcome.section}
    return write_summary(result, "run", everyone, recipe, workspace, **content)


def _brain_figures(views: dict[str, BrainView], model: Model) -> dict[str, Figure]:
    """The maps by file name. That of the most affected class's evidence does not name its class."""
    labels = bids_labels(model.classes, "class")
    names = {f"evidence_{name}": f"{label}_evidence" for name, label in labels.items()}
    names[f"evidence_{model.classes[model.severity[-1]]}"] = "evidence"
    return {names.get(kind, kind): view.figure() for kind, view in views.items()}


def _write_tables(
    result: RunResult, by_classifier: dict[str, pd.DataFrame], networks: FoldNetworks
) -> None:
    staging, split = networks.workspace.staging, networks.split
    folds = identities(entries_of(networks.scans)).assign(fold=split.folds[0])
    if any(same_as := [scan.entry.same_as for scan in networks.scans]):
        folds["same_as"] = same_as
    tables = {
        "folds": folds if split.roles is None else folds.assign(split=split.roles),
        "predictions": result.predictions,
        "classifiers": pd.concat(by_classifier, names=["classifier"]).reset_index(level=0),
        "regions": result.regions,
    }
    for name, table in tables.items():
        write_table(staging / f"{name}.tsv", table)
