"""Classification metrics, for many weightings of the same scans at once.

Classes are numbered from 0 and the last is the positive one. With two classes, the metrics are the
positive one's. With more, each class that has scans is set against the rest, and their metrics are
averaged; the Brier score is summed over all classes.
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
CLINICAL_METRICS = {
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "lr_positive": "Positive likelihood ratio",
    "lr_negative": "Negative likelihood ratio",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
"""These belong to one class against the rest, and are averaged over neither classes nor folds."""


def scored_classes(y: np.ndarray, classes: int) -> list[int]:
    """Return the positive one of two `classes` or, of more, those that occur in `y`."""
    return [1] if classes == 2 else np.unique(y).tolist()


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
    scored, seen = scored_classes(y, classes), np.unique(y)
    errors = ((probabilities - actual) ** 2).sum(axis=1) / (2 if classes == 2 else 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        recall = hits / present
        absent = np.where((present > 0) & (present < total[:, None]), 0, np.nan)
        precision = np.nan_to_num(hits / calls) + absent  # calling nobody is no precision at all
        specificity = 1 - (calls - hits) / (total[:, None] - present)
        return {
            "accuracy": hits.sum(axis=1) / total,
            "balanced_accuracy": recall[:, seen if len(seen) > 1 else slice(None)].mean(axis=1),
            "sensitivity": recall[:, scored].mean(axis=1),
            "specificity": specificity[:, scored].mean(axis=1),
            "precision": precision[:, scored].mean(axis=1),
            "recall": recall[:, scored].mean(axis=1),
            "f1": (2 * hits / (present + calls) + absent)[:, scored].mean(axis=1),
            "auc": auc(y, probabilities, weights),
            "brier": weights @ errors / total,
        }


def auc(y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUC of the positive class or, with more than two, the mean of each against the rest.

    Args:
        y: Class numbers, shaped (scans,) or (R, scans).
        probabilities: Shaped (scans, classes).
        weights: How often each scan counts, shaped (1, scans) or (R, scans).
    """
    scored = scored_classes(y, probabilities.shape[1])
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
