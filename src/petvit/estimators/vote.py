"""The florbetaben paper's slice vote, as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_array, check_is_fitted

from petvit.features.votes import decide


class SliceVote(ClassifierMixin, BaseEstimator):
    """Class a scan by its slices' probabilities, shaped (scans, slices, classes).

    Fitting only notes the classes, whose sorted order is that of the last axis.

    Parameters
    ----------
    votes : the most affected class with more than this many slices wins, and otherwise the least
        affected. With None, the class with the highest mean probability wins.
    severity : the classes from least to most affected; by default, their sorted order.
    """

    def __init__(self, votes: int | None = 5, severity: Sequence[Any] | None = None) -> None:
        self.votes = votes
        self.severity = severity

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_ = np.unique(y)
        order = self.classes_ if self.severity is None else self.severity
        if sorted(order) != self.classes_.tolist():
            raise ValueError(f"severity must list each of the classes {self.classes_} once")
        self.order_ = np.searchsorted(self.classes_, order).tolist()
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean over slices."""
        return self._checked(X).mean(axis=1)

    def predict(self, X: Any) -> np.ndarray:
        numbers = decide(self._checked(X), self.order_, self.votes)
        return self.classes_[numbers]

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = check_array(X, allow_nd=True, dtype=np.float64)
        if X.ndim != 3 or X.shape[2] != len(self.classes_):
            raise ValueError(f"expected (scans, slices, {len(self.classes_)}), but got {X.shape}")
        return X
