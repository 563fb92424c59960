"""Classifiers of a cohort's columns, to set beside those of its images."""

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression


def column_probabilities(
    table: pd.DataFrame, truth: np.ndarray, train: np.ndarray, scores: np.ndarray | None = None
) -> np.ndarray:
    """For all rows, from a logistic regression on the `train` rows, at their prevalence.

    A missing number takes the training mean. `scores` are more inputs, with a row per scan.
    """
    inputs = [] if scores is None else [scores]
    for _, values in table.items():
        if pd.api.types.is_float_dtype(values):
            standard = (values - values[train].mean()) / (values[train].std() or 1)
            inputs.append(standard.fillna(0).to_numpy()[:, None])
        else:
            inputs.append(
                np.array([values == level for level in sorted(set(values[train].dropna()))])
                .reshape(-1, len(values))
                .T
            )
    design = np.hstack([np.zeros((len(table), 1)), *inputs])
    return LogisticRegression(max_iter=1000).fit(design[train], truth[train]).predict_proba(design)


def with_images(
    table: pd.DataFrame,
    truth: np.ndarray,
    train: np.ndarray,
    held_out: np.ndarray | None,
    tested: np.ndarray,
) -> np.ndarray:
    """The test rows' probabilities from the columns and from an image classifier together.

    Its weight is learnt from its `held_out` answers for the training rows. Without those, as for a
    fine-tuned network, the two sources' log odds are added.
    """
    if held_out is None:
        alone = column_probabilities(table, truth, train)[~train]
        return softmax(np.log(alone) + np.log(tested.clip(1e-4)), axis=1)
    logs = np.empty((len(truth), tested.shape[1]))
    logs[train], logs[~train] = np.log(held_out.clip(1e-4)), np.log(tested.clip(1e-4))
    return column_probabilities(table, truth, train, logs - logs.mean(axis=1, keepdims=True))[
        ~train
    ]
