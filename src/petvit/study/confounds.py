"""The checks that a reviewer will ask for."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from petvit.cohorts.covariates import ages, clinical, covariates, sites
from petvit.estimators.tabular import column_probabilities, with_images
from petvit.evaluation.comparison import difference
from petvit.evaluation.demographics import demographics
from petvit.evaluation.permutation import Permutation, mean_auc, permutation_test, permuted_labels
from petvit.evaluation.scores import RESAMPLES, Estimate, Predictions, Scores, score, score_within
from petvit.evaluation.splits import UNTESTED
from petvit.stages.preprocessed import entries_of
from petvit.study.cross_validation import CrossValidation
from petvit.study.networks import FoldNetworks
from petvit.study.permutations import refitted_aucs
from petvit.study.scanners import ALPHA, check_scanners, scanner_differences

_AGE_BAND_YEARS = 5


@dataclass(frozen=True, eq=False)
class Confound:
    """How far something other than disease, such as the scanner, goes with the labels.

    Attributes:
        p: The p-value of its association with the labels.
        differences: How the classes differ in it, in words.
        within: Each classifier's scores among scans that are alike in it, if it does go with them.
    """

    p: float
    differences: str
    within: dict[str, Scores]

    @property
    def predicts_label(self) -> bool:
        return self.p < ALPHA

    def to_json(self) -> dict[str, Any]:
        within = {
            name: {metric: asdict(scores[metric]) for metric in ("auc", "balanced_accuracy")}
            for name, scores in self.within.items()
        }
        return vars(self) | {"predicts_label": self.predicts_label, "within": within}


@dataclass(frozen=True, eq=False)
class ConfoundChecks:
    """The checks of a study, on its first round of folds. One that cannot be made is None or empty.

    Attributes:
        demographics: Who was studied, class by class.
        permutation: The primary classifier against chance, within scanners if they predict labels.
        over_baseline: Its AUC minus the regional baseline's, likewise.
        over_voxel: Its AUC minus the voxel SVM's, likewise.
        scanner: The site and what the images show of their scanner; None if they are all alike.
        age: The people's age.
        by_site: Its metrics at each site.
        site_alone: The AUC of a classifier that knows only the site.
        covariates: The clinical covariates' names.
        covariates_alone: The AUC of a classifier that knows only those.
        covariates_with_pet: The AUC of one that knows them and the primary classifier's output.
        pet_adds: The difference between those two.
    """

    demographics: pd.DataFrame
    permutation: Permutation | None
    over_baseline: Estimate
    over_voxel: Estimate
    scanner: Confound | None
    age: Confound | None
    by_site: pd.DataFrame
    site_alone: Estimate | None
    covariates: list[str]
    covariates_alone: Estimate | None
    covariates_with_pet: Estimate | None
    pet_adds: Estimate | None

    @property
    def within_scanners(self) -> dict[str, Scores]:
        """The scores that a summary leads with if the scanner predicts the label, or else none."""
        return self.scanner.within if self.scanner else {}

    @property
    def beats_chance(self) -> bool:
        return self.permutation is not None and self.permutation.p < ALPHA

    def to_json(self) -> dict[str, Any]:
        values = {k: v for k, v in vars(self).items() if not isinstance(v, pd.DataFrame)}
        values |= {k: v.to_json() for k, v in values.items() if isinstance(v, Confound)}
        return {
            k: asdict(v) if isinstance(v, Estimate | Permutation) else v for k, v in values.items()
        }


def check_confounds(networks: FoldNetworks, validation: CrossValidation) -> ConfoundChecks:
    """Test a study's `validation` against chance, the baselines, scanners, age and covariates."""
    cohort, classes, split = entries_of(networks.scans), networks.study.classes, networks.split
    settings, scores = networks.study.recipe.evaluate, validation.scores
    primary = networks.study.recipe.classifier.primary
    seed, folds, pet = settings.seed, split.folds[0], scores[primary].predictions
    y, tested = networks.y, folds != UNTESTED

    def scored(predict: Callable[[np.ndarray, int], np.ndarray]) -> Scores:
        probabilities = np.empty_like(pet.probabilities)
        for fold in np.unique(pet.folds).tolist():
            probabilities[pet.folds == fold] = predict(folds != fold, fold)
        return score(replace(pet, probabilities=probabilities), seed)

    def alone(table: pd.DataFrame) -> Scores:
        return scored(lambda train, _: column_probabilities(table, y, train)[~train])

    def with_pet(train: np.ndarray, fold: int) -> np.ndarray:
        inner, outer = validation.models[fold].held_out, pet.probabilities[pet.folds == fold]
        return with_images(measures, y, train, inner, outer)

    def confound(p: float, differences: str, strata: np.ndarray) -> Confound:
        names = scores if p < ALPHA else ()
        within = {n: score_within(scores[n].predictions, strata[tested], seed) for n in names}
        return Confound(p, differences, within)

    table, site = covariates(cohort, settings.covariates), sites(cohort)
    measures = clinical(table, settings.covariates)
    without, both = (alone(measures), scored(with_pet)) if len(measures.columns) else (None, None)
    first = ~pd.DataFrame({"person": split.groups, "label": split.labels}).duplicated().to_numpy()
    qc_metrics = [scan.qc_metrics for scan in networks.scans]
    scanners, scanner, age = check_scanners(site, qc_metrics, split), None, None
    if scanners.p is not None:
        differences = scanner_differences(scanners, site, qc_metrics, split.labels)
        scanner = confound(scanners.p, differences, scanners.numbers)
    if (years := ages(table)) is not None:
        bands = (years // _AGE_BAND_YEARS).fillna(-1).to_numpy(int)
        age = confound(*_age_difference(years[first], split.labels[first]), bands)
    leading = scanner.within if scanner and scanner.predicts_label else scores
    several = site.nunique() > 1
    by_site = _by_site(pet, site[tested].to_numpy(), classes, seed) if several else pd.DataFrame()
    return ConfoundChecks(
        demographics=demographics(table[first], split.labels[first], classes),
        permutation=_permutation(pet, scanners.numbers, networks),
        over_baseline=difference(leading[primary], leading["regional"], "auc"),
        over_voxel=difference(leading[primary], leading["voxel"], "auc"),
        scanner=scanner,
        age=age,
        by_site=by_site,
        site_alone=alone(site.to_frame())["auc"] if several else None,
        covariates=list(measures.columns),
        covariates_alone=without["auc"] if without else None,
        covariates_with_pet=both["auc"] if both else None,
        pet_adds=difference(both, without, "auc") if both and without else None,
    )


def _age_difference(years: pd.Series, labels: np.ndarray) -> tuple[float, str]:
    """The p-value of a Kruskal-Wallis test of the classes' ages, and their means in words."""
    by_class = {name: own.dropna() for name, own in years.groupby(labels) if own.count()}
    means = ", ".join(f"{own.mean():.0f} in {name}" for name, own in by_class.items())
    is_testable = len(by_class) > 1 and years.nunique() > 1
    p = stats.kruskal(*by_class.values()).pvalue if is_testable else 1
    return float(p), f"the mean age is {means}"


def _permutation(
    pet: Predictions, scanners: np.ndarray, networks: FoldNetworks
) -> Permutation | None:
    """Labels are permuted within folds and `scanners`, so that no scanner can pass for disease."""
    settings, split = networks.study.recipe.evaluate, networks.split
    if all(len(set(pet.y[pet.folds == f])) < pet.probabilities.shape[1] for f in set(pet.folds)):
        return None
    strata = split.folds[0] * (scanners.max() + 1) + scanners
    if not settings.permutations:
        strata = strata[split.folds[0] != UNTESTED]
        labels = permuted_labels(pet.y, pet.groups, strata, RESAMPLES, settings.seed)
        return permutation_test(pet, mean_auc(pet, labels), refitted=False)
    labels = permuted_labels(networks.y, split.groups, strata, settings.permutations, settings.seed)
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
