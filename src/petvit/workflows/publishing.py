"""Write a study's tables, maps, figures and report."""

import pandas as pd

from petvit.evaluation.scores import Scores
from petvit.evaluation.splits import UNTESTED
from petvit.model.model import Model
from petvit.report.brains import brain_views
from petvit.report.figures import roc_figures, training_figure
from petvit.report.methods import methods
from petvit.report.pages import write_report
from petvit.report.study import calibration_figure, confusion_figure, tsne_figure, write_figures
from petvit.storage.atomic import replacing
from petvit.storage.files import write_text
from petvit.storage.tables import write_table
from petvit.workflows.derivatives import identities
from petvit.workflows.explaining import GroupMaps
from petvit.workflows.folding import FoldNetworks
from petvit.workflows.measuring import slicer_for
from petvit.workflows.preparation import Prepared
from petvit.workflows.results import RunResult
from petvit.workflows.summaries import (
    estimate_table,
    prediction_table,
    write_history,
    write_metrics,
)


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
    prepared: list[Prepared],
) -> None:
    folder, scores, split = result.folder, result.scores, networks.split
    recipe, classes, tracer = networks.study.recipe, result.model.classes, result.model.tracer
    folds = identities([scan.entry for scan in networks.scans]).assign(fold=split.folds[0])
    write_table(
        folder / "folds.tsv", folds if split.roles is None else folds.assign(split=split.roles)
    )
    write_table(folder / "predictions.tsv", result.predictions)
    write_table(
        folder / "classifiers.tsv", pd.concat(answers, names=["classifier"]).reset_index(level=0)
    )
    write_table(folder / "regions.tsv", result.regions)
    with replacing(folder / "tables") as new:
        write_table(
            new / "metrics.tsv",
            estimate_table(
                {(name,): s.metrics for name, s in scores.items()}, ["classifier"], "mean"
            ),
        )
        write_table(new / "demographics.tsv", result.review.demographics)
        if len(result.review.by_site):
            write_table(new / "sites.tsv", result.review.by_site)
    checks = result.review.to_json()
    write_metrics(
        folder / "metrics.json", scores, result.model, simulated=result.simulated, checks=checks
    )
    write_text(folder / "recipe.toml", recipe.to_toml())
    maps.write(networks.space)
    history = write_history(folder, networks.histories)

    overall = maps.overall
    views, rocs = brain_views(overall.evidence, overall.attention), roc_figures(scores, classes)
    figures = {
        f"roc-{n}" if len(rocs) > 1 else "roc": roc for n, roc in enumerate(rocs.values(), 1)
    }
    roc_names = dict(zip(figures, rocs, strict=True))
    figures |= {
        "confusion": confusion_figure(scores, classes),
        "calibration": calibration_figure(scores),
    }
    # A fine-tuned network has been told the labels, so its own picture of them would flatter it.
    measured = networks.measure(split.count).measured
    points = measured.regional if recipe.votes else measured.features
    figures["tsne"] = tsne_figure(points, networks.truth, classes, recipe.evaluate.seed)
    figures |= {name: view.figure() for name, view in views.items()}
    if len(history):
        figures |= {stage: training_figure(rows) for stage, rows in history.groupby("stage")}
    paragraph, references = methods(
        recipe, tracer, len(slicer_for(recipe, tracer)), split.count, result.simulated
    )
    write_text(folder / "methods.txt", "\n".join([paragraph, "", *references, ""]))
    content = {
        "scans": prepared,
        "recipe": recipe,
        "split": split,
        "views": views,
        "rocs": roc_names,
        "drawings": write_figures(folder / "figures", figures, result.simulated),
        "paragraph": paragraph,
        "references": references,
    }
    write_report(result.report, "run", **vars(result) | content)
