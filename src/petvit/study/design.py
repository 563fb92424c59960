"""Plan a study: its classes, and who is trained on and who is tested."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from petvit.cohorts.cohort import Cohort, included
from petvit.cohorts.covariates import check_covariates
from petvit.cohorts.labels import label_key, order_classes, severity_order
from petvit.cohorts.marks import has_split, split_roles
from petvit.cohorts.reading import single_tracer
from petvit.cohorts.routes import check_processing_confounds, unused_images, with_images
from petvit.errors import LeakageError, PetvitError, ScanError, listing
from petvit.evaluation.folds import people_per_class
from petvit.evaluation.splits import Split, given_split, site_split, split_people, within_cap
from petvit.model.aliases import alias_notes, with_aliases
from petvit.model.model import people_of
from petvit.model.roster import check_shared_scans
from petvit.preprocessing.fingerprint import same_scan
from petvit.recipe import Evaluate, Recipe
from petvit.stages.extract import with_window
from petvit.stages.preprocess_scan import read_images
from petvit.stages.preprocessed import PreprocessedScan, entries_of, fingerprints_of, reasons
from petvit.storage.tables import header_key

ABNORMAL = "abnormal"


@dataclass(frozen=True, eq=False)
class Study:
    """A cohort that has passed every check which needs no preprocessing."""

    cohort: Cohort
    classes: tuple[str, ...]
    recipe: Recipe
    tracer: str
    notes: list[str]

    @property
    def severity(self) -> tuple[int, ...]:
        """Class numbers from the control to the most affected class."""
        return severity_order(self.classes, self.recipe.evaluate.control)


def plan_study(given: Cohort, recipe: Recipe) -> Study:
    settings, tracer = recipe.preprocess, single_tracer(given)
    check_covariates(recipe.evaluate.covariates)
    known = {label_key(entry.label): entry.label for entry in included(given)}
    if unknown := [name for name in recipe.evaluate.abnormal if label_key(name) not in known]:
        raise PetvitError(
            f"evaluate.abnormal names {', '.join(unknown)}, but the labels are "
            + ", ".join(sorted(known.values()))
        )
    everyone = merged(with_images(given, settings), recipe.evaluate)
    cohort = included(everyone)
    classes, control = order_classes(
        (entry.label for entry in cohort), recipe.evaluate.positive, recipe.evaluate.control
    )
    recipe = recipe.changed({"evaluate": {"positive": classes[-1], "control": control}})
    notes = unused_images(given, settings)
    if has_split(cohort):
        if recipe.evaluate.by_site or recipe.evaluate.repeats > 1:
            raise PetvitError(
                "the cohort's split column cannot go with evaluate.by_site or evaluate.repeats, "
                "which would train on its test people; rename the column, or leave those unset"
            )
        recipe = recipe.changed({"evaluate.folds": 0})
        notes.append(
            "The split column was followed in place of folds, so its test people are not in the "
            "saved model."
        )
    _split(cohort, classes, recipe.evaluate)
    check_processing_confounds(cohort, settings)
    return Study(everyone, classes, with_window(recipe, tracer), tracer, notes)


def check_copies(study: Study, keys: list[str]) -> None:
    """Raise if two people have the same files. `keys` are those of preprocessing."""
    groups = defaultdict(list)
    for key, entry in zip(keys, study.cohort, strict=True):
        groups[key].append(entry)
    copies = []
    for key, entries in groups.items():
        if key and len({entry.person for entry in entries}) > 1:
            with suppress(ScanError):  # two failed downloads are often the same, but only fail
                read_images(entries[0], study.recipe.preprocess)
                copies += [(key, entry) for entry in entries]
    content = np.array([key for key, _ in copies], str)
    check_shared_scans([entry for _, entry in copies], content[:, None] == content)


def merged(cohort: Cohort, settings: Evaluate) -> Cohort:
    """With one class for the labels that `evaluate.abnormal` lists."""
    keys = {label_key(name) for name in (*settings.abnormal, ABNORMAL) if settings.abnormal}
    return [replace(e, label=ABNORMAL) if label_key(e.label) in keys else e for e in cohort]


def divide(scans: list[PreprocessedScan], study: Study) -> tuple[list[PreprocessedScan], Split]:
    """The scans that take part, of those that passed their checks, and their split.

    Subjects whose scans show one brain are split as one person.
    """
    passed = [scan for scan in scans if scan.ok]
    if passed:
        cohort, fingerprints = entries_of(passed), fingerprints_of(passed)
        check_shared_scans(cohort, same_scan(fingerprints, fingerprints, fingerprints))
        passed = [
            replace(scan, entry=entry)
            for scan, entry in zip(passed, with_aliases(cohort, fingerprints), strict=True)
        ]
    try:
        kept, split = _split(entries_of(passed), study.classes, study.recipe.evaluate)
    except PetvitError as error:
        causes = alias_notes(entries_of(passed), "each set is one person")
        if len(passed) < len(included(study.cohort)) and not isinstance(error, LeakageError):
            heading = "too many scans failed their checks (`petvit preprocess` shows their fits)"
            causes.append(listing(heading, reasons(scans)))
        raise type(error)("\n".join([*causes, str(error)])) from error
    return [scan for scan, keep in zip(passed, kept, strict=True) if keep], split


def _split(
    cohort: Cohort, classes: tuple[str, ...], settings: Evaluate
) -> tuple[np.ndarray, Split]:
    """A mask of the scans within the cap, and their split."""
    labels, people = np.array([entry.label for entry in cohort], str), people_of(cohort)
    if absent := [name for name in classes if name not in labels]:
        raise PetvitError(f"no scan of {' or '.join(absent)} is left")
    for key, names in (("stratify", settings.stratify), ("covariates", settings.covariates)):
        if absent := [name for name in names if header_key(name) not in cohort[0].columns]:
            raise PetvitError(f"evaluate.{key} names {', '.join(absent)}, which the cohort lacks")
    # Labels that were merged are still capped and spread each by itself.
    unmerged = _column(cohort, "label")
    strata = unmerged if settings.abnormal else np.full(len(cohort), "")
    for name in settings.stratify:
        strata = strata + "\n" + _column(cohort, header_key(name))
    kept = within_cap(unmerged, people, strata, settings.per_class, settings.seed)
    rows = labels[kept], people[kept], strata[kept]
    if settings.by_site:
        split = site_split(*rows, _column(cohort, "site")[kept], settings.seed)
    elif has_split(cohort):
        split = given_split(*rows, np.array(split_roles(cohort))[kept], settings.seed)
    else:
        split = split_people(
            *rows, settings.folds or settings.ratio, settings.seed, settings.repeats
        )
    for known in map(split.known, range(split.count)):
        sizes = people_per_class(split.labels[known], split.people[known])
        for name in classes:
            if sizes.get(name, 0) < 2:
                raise PetvitError(
                    f"a fold would train on one person or none of {name}, and calibration "
                    "needs two; add people"
                )
    return kept, split


def _column(cohort: Cohort, name: str) -> np.ndarray:
    return np.array([label_key(entry.columns.get(name, "")) for entry in cohort], str)
