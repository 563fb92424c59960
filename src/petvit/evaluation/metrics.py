"""Classification metrics, for many weightings of the same scans at once.

Classes are numbered from 0 and the last is the positive one. Sensitivity and specificity set it
against all the others. With two classes so do precision, recall, F1, AUC and the Brier score; with
more, the first four are averaged over the classes and the Brier score is summed over them.
"""

import numpy as np

METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "auc": "AUC",
    "brier": "Brier score",
}


def confusion(y: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts with a row per true class and a column per predicted class."""
    return np.bincount(y * classes + predicted, minlength=classes**2).reshape(classes, classes)


def weighted_metrics(
    y: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Each metric under each row of `weights` (R, scans). NaN where a class it needs is absent."""
    classes = probabilities.shape[1]
    actual, called = np.eye(classes)[y], np.eye(classes)[predicted]
    hits, present, calls = weights @ (actual * called), weights @ actual, weights @ called
    total = weights.sum(axis=1)
    scored = slice(1, None) if classes == 2 else slice(None)
    with np.errstate(invalid="ignore", divide="ignore"):
        recall = hits / present
        absent = np.where(present > 0, 0, np.nan)
        precision = np.nan_to_num(hits / calls) + absent  # calling nobody is no precision at all
        return {
            "accuracy": hits.sum(axis=1) / total,
            "balanced_accuracy": recall.mean(axis=1),
            "sensitivity": recall[:, -1],
            "specificity": 1 - (calls - hits)[:, -1] / present[:, :-1].sum(axis=1),
            "precision": precision[:, scored].mean(axis=1),
            "recall": recall[:, scored].mean(axis=1),
            "f1": (2 * hits / (present + calls) + absent)[:, scored].mean(axis=1),
            "auc": auc(y, probabilities, weights),
            "brier": weights @ ((probabilities - actual)[:, scored] ** 2).sum(axis=1) / total,
        }


def auc(y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUC of the positive class or, with more than two, the mean of each against the rest.

    Args:
        y: Class numbers, shaped (scans,) or (R, scans).
        probabilities: Shaped (scans, classes).
        weights: How often each scan counts, shaped (1, scans) or (R, scans).
    """
    classes = probabilities.shape[1]
    scored = [1] if classes == 2 else range(classes)
    return np.mean([_auc(y == c, probabilities[:, c], weights) for c in scored], axis=0)


def _auc(is_case: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a case outscores a non-case; a tie counts half."""
    order = np.argsort(scores)
    _, starts = np.unique(scores[order], return_index=True)
    cases, others = (
        np.add.reduceat((weights * member)[:, order], starts, axis=1)
        for member in (is_case, ~is_case)
    )
    beaten = others.cumsum(axis=1) - others / 2
    return (cases * beaten).sum(axis=1) / (cases.sum(axis=1) * others.sum(axis=1))
