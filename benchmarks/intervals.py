"""How often petvit's 95% intervals hold the true value, and how wide they are.

    python -m benchmarks.intervals [STUDIES [FIRST [STEP]]]

No images are made. Each simulated person gets a class and two classifiers' correlated scores, and
the true values are those of one very large study. FIRST and STEP choose among the designs.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from petvit.evaluation.comparison import difference
from petvit.evaluation.metrics import CLINICAL_METRICS, METRICS
from petvit.evaluation.populations import predictive_values
from petvit.evaluation.scores import Estimate, Predictions, score, score_within

TRUE_PEOPLE = 200_000


@dataclass(frozen=True)
class Design:
    """A kind of study.

    Attributes:
        sizes: The people in each class.
        apart: How many SDs lie between the classes' scores: 1 gives an AUC of 0.76, 3.3 of 0.99.
        scans: Each person has from one to this many, whose scores correlate at 0.8.
        missed: The share of the last class who look like the first, so that errors are gross.
        slips: If given, the second classifier is the first, but guesses for this share of people.
    """

    sizes: tuple[int, ...]
    apart: float
    scans: int = 1
    missed: float = 0
    slips: float = 0


DESIGNS = [
    Design((5, 5), 1),
    Design((5, 5), 3.3, scans=4),
    Design((7, 3), 2, scans=4),
    Design((15, 15), 0, scans=4),
    Design((15, 15), 3.3),
    Design((27, 3), 3.3, missed=0.2),
    Design((50, 50), 2, scans=4),
    Design((50, 50), 2, slips=0.05),
    Design((95, 5), 1, scans=4),
    Design((50, 50), 4.5, missed=0.05),
    Design((250, 250), 1),
    Design((250, 250), 4.5, scans=4),
    Design((490, 10), 2),
    Design((4, 3, 3), 2, scans=4),
    Design((40, 15, 5), 3.3),
    Design((300, 180, 20), 1.5, scans=4),
]


def study(design: Design, rng: np.random.Generator) -> tuple[Predictions, Predictions, np.ndarray]:
    """Return the predictions of a classifier and of a weaker one, and each scan's scanner."""
    sizes, classes = np.array(design.sizes), len(design.sizes)
    labels = np.repeat(np.arange(classes), sizes)
    looks = np.where((labels == classes - 1) & (rng.random(len(labels)) < design.missed), 0, labels)
    person = np.repeat(np.arange(len(labels)), rng.integers(1, design.scans + 1, len(labels)))
    scanner = rng.random(len(labels)) < np.where(labels == 0, 0.35, 0.65)

    def noise() -> np.ndarray:
        lasting, passing = (rng.normal(size=(n, classes)) for n in (len(labels), len(person)))
        return np.sqrt(0.8) * lasting[person] + np.sqrt(0.2) * passing

    def predictions(apart: float, errors: np.ndarray) -> Predictions:
        signal = apart / np.sqrt(2)
        logs = max(signal, 0.5) * (signal * np.eye(classes)[looks[person]] + errors)
        probabilities = softmax(logs + np.log(sizes), axis=1)
        folds = np.zeros(len(person), int)
        return Predictions(labels[person], logs.argmax(axis=1), probabilities, person, folds)

    shared = noise()
    weaker = predictions(0.8 * design.apart, 0.8 * shared + 0.6 * noise())
    if design.slips:
        guesses = (rng.random(len(labels)) < design.slips)[person, None]
        weaker = predictions(design.apart, np.where(guesses, 30 * noise(), shared))
    return predictions(design.apart, shared), weaker, scanner[person]


def estimates(design: Design, rng: np.random.Generator) -> dict[tuple[str, str], Estimate]:
    """Return every kind of interval that petvit prints, for one study, by its kind and name."""
    first, second, scanners = study(design, rng)
    scores, within = score(first), score_within(first, scanners)
    weaker = score_within(second, np.zeros_like(scanners))
    found = {(metric, ""): scores[metric] for metric in METRICS | CLINICAL_METRICS}
    found |= {("difference", metric): difference(scores, weaker, metric) for metric in METRICS}
    found |= {("within scanners", m): within[m] for m in ("auc", "balanced_accuracy")}
    gain = difference(within, score_within(second, scanners), "auc")
    found["difference", "auc within scanners"] = gain
    if len(design.sizes) == 2:
        at_a_tenth = predictive_values(scores, 0.1)
        return found | {(metric, "at a prevalence"): own for metric, own in at_a_tenth.items()}
    for metric, estimate in scores.metrics.items():
        found |= {(metric, f"class {name}"): own for name, own in estimate.per_class.items()}
    return found | {("auc", f"pair {a} {b}"): auc for a, b, auc in scores.pairs}


def coverage(design: Design, studies: int, true_people: int = TRUE_PEOPLE) -> pd.DataFrame:
    """Return each interval's coverage and median width, among the `studies` that give it."""
    rng, times = np.random.default_rng(0), true_people // sum(design.sizes)
    truth = estimates(replace(design, sizes=tuple(times * n for n in design.sizes)), rng)
    rows = [
        (*key, truth[key].pooled, *estimate.ci95)
        for _ in range(studies)
        for key, estimate in estimates(design, rng).items()
        if estimate.ci95
    ]
    table = pd.DataFrame(rows, columns=["kind", "name", "truth", "low", "high"])
    table["covers"] = table["truth"].between(table["low"], table["high"])
    table["width"] = table["high"] - table["low"]
    return table.groupby(["kind", "name"], sort=False).agg(
        truth=("truth", "first"),
        coverage=("covers", "mean"),
        width=("width", "median"),
        narrowest=("width", "min"),
    )


def main(studies: int = 1000, first: int = 0, step: int = 1) -> None:
    tables = []
    for design in DESIGNS[first::step]:
        tables.append(coverage(design, studies))
        print(design, tables[-1].round(3).to_string(), sep="\n", flush=True)
    summary = pd.concat(tables).groupby("kind", sort=False)["coverage"].agg(["min", "median"])
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
