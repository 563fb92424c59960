"""The tables and notes that several commands write."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from petvit.cohorts.cohort import Cohort
from petvit.encoding.backbone import is_folder
from petvit.evaluation.scores import Estimate, Scores
from petvit.model.model import Model
from petvit.recipe import Recipe
from petvit.storage.files import write_json
from petvit.storage.tables import write_table
from petvit.training.objective import Figures
from petvit.workflows.derivatives import identities
from petvit.workflows.preparation import Prepared


def training_notes(recipe: Recipe) -> list[str]:
    backbone = recipe.encoder.backbone
    if not recipe.encoder.pretrained:
        return ["The network was trained from random weights, as the recipe asks."]
    if recipe.pretrain.epochs and not is_folder(backbone) and "dino" not in backbone:
        return [f"DINO started from {backbone}, whose weights were not made by DINO."]
    return []


def write_history(
    folder: Path, histories: Mapping[str, Mapping[str, list[Figures]]]
) -> pd.DataFrame:
    """Write `training.tsv`, a row per network, stage and epoch; or remove an earlier run's."""
    table = pd.DataFrame(
        {"network": network, "stage": stage} | row
        for network, stages in histories.items()
        for stage, rows in stages.items()
        for row in rows
    )
    if histories:
        write_table(folder / "training.tsv", table)
    else:
        (folder / "training.tsv").unlink(missing_ok=True)
    return table


def notes_on(scans: list[Prepared]) -> list[str]:
    """What a reader should know of the scans as a whole."""
    notes = []
    if excluded := sum(bool(scan.entry.excluded) for scan in scans):
        notes.append(f"The exclude column left out {excluded} of the scans.")
    checked = [scan for scan in scans if scan.entry.label and not scan.entry.excluded]
    if failed := Counter(scan.entry.label for scan in checked if not scan.ok):
        sizes = sorted(Counter(scan.entry.label for scan in checked).items())
        counts = ", ".join(f"{label} {failed[label]} of {size}" for label, size in sizes)
        notes.append(f"Failures by class: {counts}.")
    return notes


def prediction_table(
    cohort: Cohort, model: Model, predicted: np.ndarray, probabilities: np.ndarray
) -> pd.DataFrame:
    return identities(cohort).assign(
        label=[entry.label for entry in cohort],
        predicted=[model.classes[number] for number in predicted],
        **{f"p_{name}": probabilities[:, number] for number, name in enumerate(model.classes)},
        positive_class=model.positive,
    )


def write_metrics(path: Path, scores: Mapping[str, Scores], model: Model, **more: Any) -> None:
    outcomes = scores[model.classifier.name].outcomes
    content = {
        "positive_class": model.positive,
        "classes": model.classes,
        "tracer": model.tracer,
        "primary": model.classifier.name,
        "scans": len(outcomes.people),
        "people": len(set(outcomes.people)),
        "prevalence": model.prevalence,
        "threshold": model.threshold,
        **more,
        "classifiers": {
            name: {metric: asdict(value) for metric, value in scored.metrics.items()}
            | {"confusion": scored.confusion.tolist()}
            for name, scored in scores.items()
        },
    }
    write_json(path, content)


def estimate_table(
    estimates: Mapping[Any, Mapping[str, Estimate]], keys: list[str], value: str
) -> pd.DataFrame:
    """A row per metric, after the columns `keys` that each tuple in `estimates` fills."""
    rows = [
        (*key, metric, e.mean, e.sd, *(e.ci95 or (None, None)))
        for key, metrics in estimates.items()
        for metric, e in metrics.items()
    ]
    return pd.DataFrame(rows, columns=[*keys, "metric", value, "sd", "ci95_low", "ci95_high"])
