"""The checks that a reviewer will ask for."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from petvit.cohorts.covariates import ages, clinical, covariates, sexes, sites
from petvit.estimators.scanners import ScannerGroups, group_by_scanner, scanner_signs
from petvit.estimators.tabular import column_probabilities, with_images
from petvit.evaluation.comparison import difference
from petvit.evaluation.demographics import demographics
from petvit.evaluation.permutation import (
    SHUFFLES,
    Permutation,
    mean_auc,
    permutation_test,
    permuted_labels,
)
from petvit.evaluation.populations import at_prevalence
from petvit.evaluation.scores import Estimate, Predictions, Scores, score, score_within
from petvit.evaluation.splits import UNTESTED
from petvit.evaluation.subgroups import age_groups, scores_by
from petvit.model.model import people_of
from petvit.recipe import Recipe
from petvit.stages.preprocessed import PreprocessedScan, entries_of
from petvit.study.cross_validation import CrossValidation, at_study_prevalence
from petvit.study.networks import FoldNetworks
from petvit.study.permutations import refitted_aucs
from petvit.study.scanners import ALPHA, scanner_differences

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

    @property
    def is_separable(self) -> bool:
        """Whether scans that are alike in it hold every class, so that `within` has an AUC."""
        return any(scores["auc"].pooled is not None for scores in self.within.values())

    def to_json(self) -> dict[str, Any]:
        within = {
            name: {metric: scores[metric].to_json() for metric in ("auc", "balanced_accuracy")}
            for name, scores in self.within.items()
        }
        return vars(self) | {"predicts_label": self.predicts_label, "within": within}


@dataclass(frozen=True, eq=False)
class ConfoundChecks:
    """The checks of a study's first round of folds, or of an external test.

    One that cannot be made is None or empty. Those from `site_alone` on need folds.

    Attributes:
        demographics: Who was studied, class by class.
        permutation: The primary classifier against chance, within scanners if they predict labels.
        over_baseline: Its AUC minus the regional baseline's, likewise.
        over_voxel: Its AUC minus the voxel SVM's, likewise.
        scanner: The site and what the images show of their scanner; None if they are all alike.
        age: The people's age.
        by_site: Its metrics at each site.
        subgroups: Its metrics by sex and by age.
        site_alone: The AUC of a classifier that knows only the site.
        covariates: The clinical covariates' names.
        covariates_alone: The AUC of a classifier that knows only those.
        covariates_with_pet: The AUC of one that knows them and the primary classifier's output.
        pet_adds: The difference between those two.
    """

    demographics: pd.DataFrame
    permutation: Permutation | None
    over_baseline: Estimate | None
    over_voxel: Estimate | None
    scanner: Confound | None
    age: Confound | None
    by_site: pd.DataFrame
    subgroups: pd.DataFrame
    site_alone: Estimate | None = None
    covariates: list[str] = field(default_factory=list)
    covariates_alone: Estimate | None = None
    covariates_with_pet: Estimate | None = None
    pet_adds: Estimate | None = None

    @property
    def within_scanners(self) -> dict[str, Scores]:
        """The scores that a summary leads with if the scanner predicts the label, or else none."""
        return self.scanner.within if self.scanner and self.scanner.is_separable else {}

    @property
    def beats_chance(self) -> bool:
        return self.permutation is not None and self.permutation.p < ALPHA

    def to_json(self) -> dict[str, Any]:
        values = {k: v for k, v in vars(self).items() if not isinstance(v, pd.DataFrame)}
        values |= {k: v.to_json() for k, v in values.items() if isinstance(v, Confound | Estimate)}
        return {k: asdict(v) if isinstance(v, Permutation) else v for k, v in values.items()}


def check_predictions(
    scans: list[PreprocessedScan],
    tested: np.ndarray,
    scores: dict[str, Scores],
    classes: tuple[str, ...],
    recipe: Recipe,
) -> ConfoundChecks:
    """Test held-out predictions against chance, the baselines, scanners, age and sex.

    Args:
        scans: The labelled scans.
        tested: A mask of those that have predictions.
        scores: Each classifier's scores.
        classes: The classes' names.
        recipe: The settings, which name the primary classifier.
    """
    cohort, primary, settings = entries_of(scans), recipe.classifier.primary, recipe.evaluate
    pet, labels = scores[primary].predictions, np.array([entry.label for entry in cohort])

    def confound(p: float, differences: str, strata: np.ndarray) -> Confound:
        names = scores if p < ALPHA else ()
        within = {n: score_within(scores[n].predictions, strata[tested], classes) for n in names}
        return Confound(p, differences, within)

    table, site = covariates(cohort, settings.covariates), sites(cohort)
    first = ~pd.DataFrame({"person": people_of(cohort), "label": labels}).duplicated().to_numpy()
    scanners, scanner, age = _scanners(scans), None, None
    if scanners.p is not None:
        differences = scanner_differences(scanners, site, [s.qc_metrics for s in scans], labels)
        scanner = confound(scanners.p, differences, scanners.numbers)
    parts = {"sex": sexes(table)}
    if (years := ages(table)) is not None:
        bands = (years // _AGE_BAND_YEARS).fillna(-1).to_numpy(int)
        age = confound(*_age_difference(years[first], labels[first]), bands)
        parts["age"] = age_groups(years)
    subgroups = {
        name: scores_by(pet, values[tested].rename("group"), classes)
        for name, values in parts.items()
        if values is not None
    }
    leading = scanner.within if scanner and scanner.is_separable else scores
    gains = {name: difference(leading[primary], own, "auc") for name, own in leading.items()}
    several = site.nunique() > 1
    return ConfoundChecks(
        demographics=demographics(table[first], labels[first], classes),
        permutation=_permutation(pet, scanners.numbers[tested], settings.seed),
        over_baseline=gains.get("regional"),
        over_voxel=gains.get("voxel"),
        scanner=scanner,
        age=age,
        by_site=scores_by(pet, site[tested].rename("site"), classes) if several else pd.DataFrame(),
        subgroups=pd.concat(subgroups, names=["by"]).reset_index(0)
        if subgroups
        else pd.DataFrame(),
    )


def check_confounds(networks: FoldNetworks, validation: CrossValidation) -> ConfoundChecks:
    """Check a study's `validation`, and test it against the site and clinical covariates alone."""
    study, scores, y, split = networks.study, validation.scores, networks.y, networks.split
    cohort, settings, folds = entries_of(networks.scans), study.recipe.evaluate, split.folds[0]
    pet = scores[study.recipe.classifier.primary].predictions
    checks = check_predictions(
        networks.scans, folds != UNTESTED, scores, study.classes, study.recipe
    )

    def scored(predict: Callable[[np.ndarray, int], np.ndarray]) -> Scores:
        probabilities = np.empty_like(pet.probabilities)
        for fold in np.unique(pet.folds).tolist():
            probabilities[pet.folds == fold] = predict(folds != fold, fold)
        own = at_study_prevalence(replace(pet, probabilities=probabilities), networks, folds)
        return score(own, study.classes)

    def alone(table: pd.DataFrame) -> Scores:
        return scored(lambda train, _: column_probabilities(table, y, train)[~train])

    def with_pet(train: np.ndarray, fold: int) -> np.ndarray:
        inner, outer = validation.models[fold].held_out, pet.probabilities[pet.folds == fold]
        if inner is not None:  # the two must be at one prevalence
            final = np.bincount(y[split.train(split.count)])
            inner = at_prevalence(inner, np.bincount(y[train]), final)
        return with_images(measures, y, train, inner, outer)

    if settings.permutations and checks.permutation:
        checks = replace(checks, permutation=_refitted_permutation(pet, networks))
    if len(checks.by_site):
        checks = replace(checks, site_alone=alone(sites(cohort).to_frame())["auc"])
    measures = clinical(covariates(cohort, settings.covariates), settings.covariates)
    if not len(measures.columns):
        return checks
    without, both = alone(measures), scored(with_pet)
    return replace(
        checks,
        covariates=list(measures.columns),
        covariates_alone=without["auc"],
        covariates_with_pet=both["auc"],
        pet_adds=difference(both, without, "auc"),
    )


def _scanners(scans: list[PreprocessedScan]) -> ScannerGroups:
    cohort = entries_of(scans)
    signs = scanner_signs(sites(cohort), [scan.qc_metrics for scan in scans])
    return group_by_scanner(signs, np.array([e.label for e in cohort]), people_of(cohort), ALPHA)


def _age_difference(years: pd.Series, labels: np.ndarray) -> tuple[float, str]:
    """The p-value of a Kruskal-Wallis test of the classes' ages, and their means in words."""
    by_class = {name: own.dropna() for name, own in years.groupby(labels) if own.count()}
    means = ", ".join(f"{own.mean():.0f} in {name}" for name, own in by_class.items())
    is_testable = len(by_class) > 1 and years.nunique() > 1
    p = stats.kruskal(*by_class.values()).pvalue if is_testable else 1
    return float(p), f"the mean age is {means}"


def _permutation(pet: Predictions, scanners: np.ndarray, seed: int) -> Permutation | None:
    """Labels are permuted within folds and `scanners`, so that no scanner can pass for disease."""
    classes = max(len(set(pet.y)), 2)
    if all(len(set(pet.y[pet.folds == fold])) < classes for fold in set(pet.folds)):
        return None
    strata = pet.folds * (scanners.max() + 1) + scanners
    labels = permuted_labels(pet.y, pet.groups, strata, SHUFFLES, seed)
    return permutation_test(pet, mean_auc(pet, labels), refitted=False)


def _refitted_permutation(pet: Predictions, networks: FoldNetworks) -> Permutation:
    settings, split = networks.study.recipe.evaluate, networks.split
    scanners = _scanners(networks.scans).numbers
    strata = split.folds[0] * (scanners.max() + 1) + scanners
    labels = permuted_labels(networks.y, split.groups, strata, settings.permutations, settings.seed)
    return permutation_test(pet, refitted_aucs(networks, labels), refitted=True)
