"""A classifier's scores in parts of a cohort, such as each site or sex."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from petvit.evaluation.scores import Predictions, score

NOT_GIVEN = "not given"
_AGE_GROUPS = {"under 65": 65, "65 to 74": 75, "75 and over": np.inf}


def age_groups(years: pd.Series) -> pd.Series:
    """Return the group of each age in `years`, as ordered categories."""
    return pd.cut(years, [-np.inf, *_AGE_GROUPS.values()], right=False, labels=[*_AGE_GROUPS])


def scores_by(predictions: Predictions, parts: pd.Series, classes: Sequence[str]) -> pd.DataFrame:
    """Return a row of scores for each value of `parts`, which has one for each prediction.

    The first column has the name of `parts`. A missing value makes a part of its own.
    """
    rows, (codes, values) = [], pd.factorize(parts.mask(parts == ""), sort=True)
    names = dict(enumerate(map(str, values))) | {-1: NOT_GIVEN}
    for code in (code for code in names if code in codes):
        scored = score(predictions.take(codes == code), classes)
        row: dict[Any, Any] = {parts.name: names[code]}
        row |= {f"n_{c}": n for c, n in zip(classes, scored.confusion.sum(axis=1), strict=True)}
        row |= {f"right_{c}": n for c, n in zip(classes, scored.confusion.diagonal(), strict=True)}
        for metric in ("auc", "balanced_accuracy", "sensitivity", "specificity"):
            low, high = scored[metric].ci95 or (None, None)
            row |= {metric: scored[metric].pooled, f"{metric}_low": low, f"{metric}_high": high}
        rows.append(row)
    return pd.DataFrame(rows)
