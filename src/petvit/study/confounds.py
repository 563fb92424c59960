"""The checks that a reviewer will ask for."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from petvit.cohorts.covariates import clinical, covariates, sites
from petvit.estimators.tabular import column_probabilities, with_images
from petvit.evaluation.comparison import difference
from petvit.evaluation.demographics import demographics
from petvit.evaluation.permutation import Permutation, mean_auc, permutation_test, permuted_labels
from petvit.evaluation.scores import RESAMPLES, Estimate, Predictions, Scores, score
from petvit.evaluation.splits import UNTESTED
from petvit.stages.preprocessed import entries_of
from petvit.study.cross_validation import CrossValidation
from petvit.study.networks import FoldNetworks
from petvit.study.permutations import refitted_aucs


@dataclass(frozen=True, eq=False)
class ConfoundChecks:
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


def check_confounds(networks: FoldNetworks, validation: CrossValidation) -> ConfoundChecks:
    """Test a study's `validation` against chance, the baseline, site and clinical covariates."""
    cohort, classes, split = entries_of(networks.scans), networks.study.classes, networks.split
    settings, scores = networks.study.recipe.evaluate, validation.scores
    primary = networks.study.recipe.classifier.primary
    seed, folds, pet = settings.seed, split.folds[0], scores[primary].predictions
    y, tested = networks.y, folds != UNTESTED

    def scored(answer: Callable[[np.ndarray, int], np.ndarray]) -> Scores:
        probabilities = np.empty_like(pet.probabilities)
        for fold in np.unique(pet.folds).tolist():
            probabilities[pet.folds == fold] = answer(folds != fold, fold)
        return score(replace(pet, probabilities=probabilities), seed)

    def alone(table: pd.DataFrame) -> Scores:
        return scored(lambda train, _: column_probabilities(table, y, train)[~train])

    table, site = covariates(cohort, settings.covariates), sites(cohort)
    columns = clinical(table, settings.covariates)
    without = both = None
    if len(columns.columns):
        without = alone(columns)
        both = scored(
            lambda train, fold: with_images(
                columns,
                y,
                train,
                validation.models[fold].held_out,
                pet.probabilities[pet.folds == fold],
            )
        )
    first = ~pd.DataFrame({"person": split.groups, "label": split.labels}).duplicated().to_numpy()
    several = site.nunique() > 1
    return ConfoundChecks(
        demographics=demographics(table[first], split.labels[first], classes),
        permutation=_permutation(pet, networks),
        over_baseline=difference(scores[primary], scores["regional"], "auc"),
        by_site=_by_site(pet, site[tested].to_numpy(), classes, seed)
        if several
        else pd.DataFrame(),
        site_alone=alone(site.to_frame())["auc"] if several else None,
        covariates=list(columns.columns),
        covariates_alone=without["auc"] if without else None,
        covariates_with_pet=both["auc"] if both else None,
        pet_adds=difference(both, without, "auc") if both and without else None,
    )


def _permutation(pet: Predictions, networks: FoldNetworks) -> Permutation | None:
    settings, split = networks.study.recipe.evaluate, networks.split
    if all(len(set(pet.y[pet.folds == f])) < pet.probabilities.shape[1] for f in set(pet.folds)):
        return None
    if not settings.permutations:
        labels = permuted_labels(pet.y, pet.groups, pet.folds, RESAMPLES, settings.seed)
        return permutation_test(pet, mean_auc(pet, labels), refitted=False)
    labels = permuted_labels(
        networks.y, split.groups, split.folds[0], settings.permutations, settings.seed
    )
    return permutation_test(pet, refitted_aucs(networks, labels), refitted=True)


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
