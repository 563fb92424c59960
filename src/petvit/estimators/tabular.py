"""Classifiers of a cohort's columns, to set beside those of its images."""

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def column_probabilities(
    table: pd.DataFrame, y: np.ndarray, train: np.ndarray, scores: np.ndarray | None = None
) -> np.ndarray:
    """For all rows, from a logistic regression on the `train` rows, at their prevalence.

    A missing number takes the training mean. `scores` are more inputs, with a row per scan.
    """
    numbers = [name for name, values in table.items() if pd.api.types.is_float_dtype(values)]
    levels = {
        name: sorted(set(table[name][train].dropna()))
        for name in table.columns.difference(numbers, sort=False)
    }
    levels = {name: own for name, own in levels.items() if own}
    coding = make_column_transformer(
        (make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()), numbers),
        (OneHotEncoder(categories=[*levels.values()], handle_unknown="ignore"), [*levels]),
        sparse_threshold=0,
    )
    inputs = [np.zeros((len(table), 1)), coding.fit(table[train]).transform(table)]
    design = np.hstack(inputs if scores is None else [*inputs, scores])
    return LogisticRegression(max_iter=1000).fit(design[train], y[train]).predict_proba(design)


def with_images(
    table: pd.DataFrame,
    y: np.ndarray,
    train: np.ndarray,
    held_out: np.ndarray | None,
    tested: np.ndarray,
) -> np.ndarray:
    """The test rows' probabilities from the columns and from an image classifier together.

    Its weight is learnt from its `held_out` answers for the training rows. Without those, as for a
    fine-tuned network, the two sources' log odds are added.
    """
    if held_out is None:
        alone = column_probabilities(table, y, train)[~train]
        return softmax(np.log(alone) + np.log(tested.clip(1e-4)), axis=1)
    logs = np.empty((len(y), tested.shape[1]))
    logs[train], logs[~train] = np.log(held_out.clip(1e-4)), np.log(tested.clip(1e-4))
    return column_probabilities(table, y, train, logs - logs.mean(axis=1, keepdims=True))[~train]
