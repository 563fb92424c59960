"""The checks that a reviewer will ask for."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.covariates import clinical, covariates, sites
from petvit.estimators.tabular import column_probabilities, with_images
from petvit.evaluation.comparison import difference
from petvit.evaluation.demographics import demographics
from petvit.evaluation.permutation import Permutation, mean_auc, permutation_test, shuffles
from petvit.evaluation.scores import RESAMPLES, Estimate, Predictions, Scores, score
from petvit.evaluation.splits import UNTESTED, Split
from petvit.recipe import Evaluate


@dataclass(frozen=True, eq=False)
class Review:
    """AUCs are of the first round of folds. What the cohort has no column for is None or empty."""

    demographics: pd.DataFrame
    permutation: Permutation | None
    over_baseline: Estimate  # the AUC, less the regional baseline's
    by_site: pd.DataFrame
    site_alone: Estimate | None
    covariates: list[str]
    covariates_alone: Estimate | None
    covariates_with_pet: Estimate | None
    pet_adds: Estimate | None

    def to_json(self) -> dict[str, Any]:
        values = {k: v for k, v in vars(self).items() if not isinstance(v, pd.DataFrame)}
        return {
            k: asdict(v) if isinstance(v, Estimate | Permutation) else v for k, v in values.items()
        }


def review(
    cohort: Cohort,
    classes: tuple[str, ...],
    split: Split,
    scores: dict[str, Scores],
    primary: str,
    held_out: dict[int, np.ndarray | None],
    settings: Evaluate,
    refit: Callable[[np.ndarray], np.ndarray],
) -> Review:
    """`held_out` has each fold's inner answers; `refit` gives the AUCs under other labels."""
    seed, folds, pet = settings.seed, split.folds[0], scores[primary].outcomes
    truth, tested = np.array([classes.index(entry.label) for entry in cohort]), folds != UNTESTED

    def scored(answer: Callable[[np.ndarray, int], np.ndarray]) -> Scores:
        probabilities = np.empty_like(pet.probabilities)
        for fold in np.unique(pet.folds).tolist():
            probabilities[pet.folds == fold] = answer(folds != fold, fold)
        return score(replace(pet, probabilities=probabilities), seed)

    def alone(table: pd.DataFrame) -> Scores:
        return scored(lambda train, _: column_probabilities(table, truth, train)[~train])

    table, site = covariates(cohort, settings.covariates), sites(cohort)
    known = clinical(table, settings.covariates)
    without = both = None
    if len(known.columns):
        without = alone(known)
        both = scored(
            lambda train, fold: with_images(
                known, truth, train, held_out[fold], pet.probabilities[pet.folds == fold]
            )
        )
    first = ~pd.DataFrame({"person": split.people, "label": split.labels}).duplicated().to_numpy()
    several = site.nunique() > 1
    return Review(
        demographics=demographics(table[first], split.labels[first], classes),
        permutation=_permutation(scores[primary], truth, split, settings, refit),
        over_baseline=difference(scores[primary], scores["regional"], "auc"),
        by_site=_by_site(pet, site[tested].to_numpy(), classes, seed)
        if several
        else pd.DataFrame(),
        site_alone=alone(site.to_frame())["auc"] if several else None,
        covariates=list(known.columns),
        covariates_alone=without["auc"] if without else None,
        covariates_with_pet=both["auc"] if both else None,
        pet_adds=difference(both, without, "auc") if both and without else None,
    )


def _permutation(
    scores: Scores,
    truth: np.ndarray,
    split: Split,
    settings: Evaluate,
    refit: Callable[[np.ndarray], np.ndarray],
) -> Permutation | None:
    pet = scores.outcomes
    if all(
        len(set(pet.truth[pet.folds == f])) < pet.probabilities.shape[1] for f in set(pet.folds)
    ):
        return None
    if not settings.permutations:
        labels = shuffles(pet.truth, pet.people, pet.folds, RESAMPLES, settings.seed)
        return permutation_test(pet, mean_auc(pet, labels), refitted=False)
    labels = shuffles(truth, split.people, split.folds[0], settings.permutations, settings.seed)
    return permutation_test(pet, refit(labels), refitted=True)


def _by_site(
    pet: Predictions, site: np.ndarray, classes: tuple[str, ...], seed: int
) -> pd.DataFrame:
    """Each site's scans are pooled over the folds, since a site is too small to be divided."""
    rows = []
    for name in sorted(set(site)):
        own = Predictions(*(column[site == name] for column in vars(pet).values()))
        scored = score(replace(own, folds=np.zeros_like(own.folds)), seed)
        row = {"site": name or "not given"} | {
            f"n_{c}": n for c, n in zip(classes, scored.confusion.sum(axis=1), strict=True)
        }
        low, high = scored["auc"].ci95 or (None, None)
        row |= {"auc": scored["auc"].mean, "auc_low": low, "auc_high": high}
        rows.append(
            row | {m: scored[m].mean for m in ("balanced_accuracy", "sensitivity", "specificity")}
        )
    return pd.DataFrame(rows)
