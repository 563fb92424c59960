"""Plots. They hold no text of the user's: class names stand in the page around them."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from petvit.classifiers.fitting import CLASSIFIERS
from petvit.evaluation.scores import Scores

# Okabe and Ito's colours, and a dash for each, so that curves differ in grey too.
_STYLES = {
    "elm": ("#0072B2", "-"),
    "knn": ("#E69F00", ":"),
    "svm": ("#009E73", "-."),
    "regional": ("#555555", "--"),
}


def roc_figure(scores: Mapping[str, Scores], class_number: int) -> bytes:
    """An SVG of one class against the rest, each curve the mean of its folds' curves."""
    figure = Figure(figsize=(4.2, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#cccccc", linewidth=0.8)
    false_rate = np.linspace(0, 1, 501)
    for name, scored in scores.items():
        o, curves = scored.outcomes, []
        for fold in np.unique(o.folds):
            at = o.folds == fold
            x, y, _ = roc_curve(o.truth[at] == class_number, o.probabilities[at, class_number])
            curves.append(np.interp(false_rate, x, y))
        colour, dash = _STYLES[name]
        true_rate = np.r_[0, np.mean(curves, axis=0)]
        axes.plot(np.r_[0, false_rate], true_rate, dash, color=colour, label=CLASSIFIERS[name])
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    content = io.BytesIO()
    with rc_context({"svg.hashsalt": "petvit"}):
        figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
