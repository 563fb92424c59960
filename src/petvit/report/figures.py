"""Plots. They hold no text of the user's: class names stand in the page around them."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from petvit.classifiers.fitting import NAMES
from petvit.evaluation.scores import Scores

# Okabe and Ito's colours, and a dash for each, so that curves differ in grey too.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
_DASHES = ("-", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_BASELINE = ("#555555", "--")
_CURVES = {
    "loss": "Training loss",
    "information": "Information in the targets (nats)",
    "spread": "Spread of the features",
    "validation_loss": "Validation loss",
    "validation_balanced_accuracy": "Validation balanced accuracy",
}


def roc_figure(scores: Mapping[str, Scores], class_number: int) -> bytes:
    """An SVG of one class against the rest, each curve the mean of its folds' curves."""
    figure = Figure(figsize=(4.2, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=0.8)
    false_rate = np.linspace(0, 1, 501)
    for line, (name, scored) in enumerate(scores.items()):
        o, curves = scored.outcomes, []
        for fold in np.unique(o.folds):
            at = o.folds == fold
            x, y, _ = roc_curve(o.truth[at] == class_number, o.probabilities[at, class_number])
            curves.append(np.interp(false_rate, x, y))
        colour, dash = _BASELINE if name == "regional" else _style(line)
        true_rate = np.r_[0, np.mean(curves, axis=0)]
        axes.plot(
            np.r_[0, false_rate], true_rate, ls=dash, color=colour, label=NAMES.get(name, name)
        )
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return _svg(figure)


def training_figure(history: pd.DataFrame) -> bytes:
    """An SVG of one stage's figures by epoch, a line per network. A dot marks a chosen epoch."""
    columns = [column for column in _CURVES if column in history and history[column].notna().any()]
    figure = Figure(figsize=(3.4 * len(columns) + 1.2, 2.9), layout="constrained")
    for column, axes in zip(
        columns, figure.subplots(1, len(columns), squeeze=False)[0], strict=True
    ):
        for at, (network, rows) in enumerate(history.groupby("network", sort=False)):
            colour, dash = _style(at)
            marker = "." if len(rows) == 1 else ""
            axes.plot(
                rows["epoch"], rows[column], ls=dash, marker=marker, color=colour, label=network
            )
            if column.startswith("validation"):
                chosen = rows[rows["best"] == 1].iloc[-1]
                axes.plot(chosen["epoch"], chosen[column], "o", color=colour)
        axes.set(xlabel="Epoch", ylabel=_CURVES[column])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return _svg(figure)


def _style(number: int) -> tuple[str, Any]:
    return _COLOURS[number % len(_COLOURS)], _DASHES[number % len(_DASHES)]


def _svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    with rc_context({"svg.hashsalt": "petvit"}):
        figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
