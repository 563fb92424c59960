"""Write a study's tables, maps, figures and report."""

import pandas as pd

from petvit.evaluation.scores import Scores
from petvit.evaluation.splits import UNTESTED
from petvit.model.aliases import aliases_in
from petvit.model.model import Model
from petvit.outputs.brains import brain_views
from petvit.outputs.derivatives import identities
from petvit.outputs.figures import roc_figures, training_figure
from petvit.outputs.methods import methods
from petvit.outputs.results import RunResult
from petvit.outputs.study_figures import (
    calibration_figure,
    confusion_figure,
    tsne_figure,
    write_figures,
)
from petvit.outputs.summaries import (
    estimate_table,
    prediction_table,
    write_history,
    write_metrics,
    write_summary,
)
from petvit.stages.explain import GroupMaps
from petvit.stages.extract import slicer_for
from petvit.stages.preprocessed import PreprocessedScan, entries_of
from petvit.storage.files import write_text
from petvit.storage.tables import write_table
from petvit.study.networks import FoldNetworks


def answer_tables(
    networks: FoldNetworks, model: Model, scores: dict[str, Scores]
) -> dict[str, pd.DataFrame]:
    """Each classifier's predictions, from the first round of folds."""
    folds = networks.split.folds[0]
    tested = [
        scan.entry for scan, fold in zip(networks.scans, folds, strict=True) if fold != UNTESTED
    ]
    answers = {}
    for name, scored in scores.items():
        o = scored.outcomes
        answers[name] = prediction_table(tested, model, o.predicted, o.probabilities)
        answers[name].insert(2, "fold", o.folds)
    return answers


def publish(
    result: RunResult,
    answers: dict[str, pd.DataFrame],
    maps: GroupMaps,
    networks: FoldNetworks,
    prepared: list[PreprocessedScan],
) -> RunResult:
    workspace, scores, split = networks.workspace, result.scores, networks.split
    recipe, classes, tracer = networks.study.recipe, result.model.classes, result.model.tracer
    _write_tables(result, answers, networks)
    maps.write(workspace)
    history = write_history(workspace, networks.histories)

    views, rocs = brain_views(maps.overall), roc_figures(scores, classes)
    figures = {
        f"roc-{n}" if len(rocs) > 1 else "roc": roc for n, roc in enumerate(rocs.values(), 1)
    }
    roc_names = dict(zip(figures, rocs, strict=True))
    figures |= {
        "confusion": confusion_figure(scores, classes),
        "calibration": calibration_figure(scores),
    }
    # A fine-tuned network has been told the labels, so its own picture of them would flatter it.
    measured = networks.features(split.count)
    points = measured.regional if recipe.votes else measured.features
    figures["tsne"] = tsne_figure(points, networks.truth, classes, recipe.evaluate.seed)
    figures |= {name: view.figure() for name, view in views.items()}
    if len(history):
        figures |= {stage: training_figure(rows) for stage, rows in history.groupby("stage")}
    workspace.draft.retire_like("figures", r"(roc(-\d+)?|attention|pretrain|finetune)\.(svg|pdf)")
    paragraph, references = methods(
        recipe, tracer, len(slicer_for(recipe, tracer)), split.count, result.simulated
    )
    write_text(workspace.draft / "methods.txt", "\n".join([paragraph, "", *references, ""]))
    content = {
        "split": split,
        "views": views,
        "rocs": roc_names,
        "drawings": write_figures(workspace.draft / "figures", figures, result.simulated),
        "paragraph": paragraph,
        "references": references,
    }
    return write_summary(result, "run", prepared, recipe, workspace, **content)


def _write_tables(
    result: RunResult, answers: dict[str, pd.DataFrame], networks: FoldNetworks
) -> None:
    draft, split, scores = networks.workspace.draft, networks.split, result.scores
    folds = identities(entries_of(networks.scans)).assign(fold=split.folds[0])
    if any(same_as := [scan.entry.same_as for scan in networks.scans]):
        folds["same_as"] = same_as
    metrics = {(name,): scored.metrics for name, scored in scores.items()}
    tables = {
        "folds": folds if split.roles is None else folds.assign(split=split.roles),
        "predictions": result.predictions,
        "classifiers": pd.concat(answers, names=["classifier"]).reset_index(level=0),
        "regions": result.regions,
        "tables/metrics": estimate_table(metrics, ["classifier"], "mean"),
        "tables/demographics": result.review.demographics,
        "tables/sites": result.review.by_site,
    }
    for name, table in tables.items():
        draft.retire(f"{name}.tsv")
        if len(table):
            write_table(draft / f"{name}.tsv", table)
    checks = result.review.to_json()
    write_metrics(
        draft / "metrics.json",
        scores,
        result.model,
        simulated=result.simulated,
        checks=checks,
        same_person=aliases_in(entries_of(networks.scans)),
    )
