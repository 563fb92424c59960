"""`petvit run`: the main job."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from petvit.classifiers.validation import cross_validate
from petvit.cohorts.cohort import Cohort, included
from petvit.cohorts.labels import order_classes
from petvit.cohorts.reading import read_cohort, single_tracer
from petvit.cohorts.routes import refuse_telling_mix, unused_images, with_images
from petvit.cohorts.rows import Table
from petvit.encoding.features import FeatureExtractor
from petvit.errors import PetvitError, listing
from petvit.evaluation.folds import assign_folds, people_per_class
from petvit.evaluation.scores import score
from petvit.model.model import class_numbers, fit_model, people_of
from petvit.model.roster import refuse_shared_scans
from petvit.model.saving import save_model
from petvit.preprocessing.fingerprint import same_scan
from petvit.recipe import Evaluate, Recipe, Settings, load_recipe
from petvit.report.pages import write_report
from petvit.storage.files import write_text
from petvit.storage.tables import write_table
from petvit.workflows.derivatives import identities, protect_inputs, write_derivatives
from petvit.workflows.measuring import export_features, extractor_for, measure
from petvit.workflows.preparation import Prepared, cache_keys, is_readable, prepare
from petvit.workflows.results import RunResult, notes_on, prediction_table, write_metrics
from petvit.workflows.workspace import Workspace, workspace


def run(
    cohort: Table,
    output: str | Path,
    *,
    tracer: str | None = None,
    positive: str | None = None,
    orientation: str | None = None,
    recipe: str | Path | Recipe = "default",
    settings: Settings = (),
    features: bool = False,
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    progress: bool = True,
) -> RunResult:
    """Cross-validate on a cohort table (a path or a DataFrame), then fit on everyone and save.

    Scans that fail their checks are left out and listed. With `features`, the network's features
    are exported too.
    """
    recipe = load_recipe(recipe, settings)
    if positive is not None:
        recipe = recipe.changed({"evaluate.positive": positive})
    study = plan_study(read_cohort(cohort, tracer, labelled=True, orientation=orientation), recipe)
    extractor = extractor_for(recipe, study.tracer, device)
    with workspace(
        output, "run", jobs=jobs, progress=progress, cache=cache, after="preprocess"
    ) as space:
        return run_study(study, extractor, space, features)


@dataclass(frozen=True, eq=False)
class Study:
    """A cohort that has passed every check which needs no preprocessing."""

    cohort: Cohort
    keys: list[str]
    classes: tuple[str, ...]
    recipe: Recipe
    tracer: str
    notes: list[str]


def plan_study(given: Cohort, recipe: Recipe) -> Study:
    settings, tracer = recipe.preprocess, single_tracer(given)
    everyone = with_images(given, settings)
    cohort = included(everyone)
    classes = order_classes((entry.label for entry in cohort), recipe.evaluate.positive)
    _folds(cohort, classes, recipe.evaluate)
    refuse_telling_mix(cohort, settings)
    keys = cache_keys(everyone, settings)
    _, first, content, copies = np.unique_all([key for key in keys if key])
    # Two failed downloads are often identical too, but they are only failed scans.
    files = zip(first.tolist(), copies.tolist(), strict=True)
    copied = np.array([n > 1 and is_readable(cohort[at], settings) for at, n in files])
    refuse_shared_scans(cohort, (content[:, None] == content) & copied[content])
    recipe = recipe.changed({"evaluate.positive": classes[-1]})
    return Study(everyone, keys, classes, recipe, tracer, unused_images(given, settings))


def run_study(
    study: Study, extractor: FeatureExtractor, space: Workspace, export: bool
) -> RunResult:
    recipe, classes, folder = study.recipe, study.classes, space.folder
    protect_inputs(study.cohort, space)
    prepared = prepare(study.cohort, study.keys, recipe.preprocess, space)
    passed = [scan for scan in prepared if scan.ok]
    cohort = [scan.entry for scan in passed]
    folds = _folds_after_failures(prepared, classes, recipe.evaluate)
    fingerprints = np.array([scan.fingerprint for scan in passed])
    refuse_shared_scans(cohort, same_scan(fingerprints, fingerprints, fingerprints))
    measured = measure(passed, extractor, space)

    seed, truth = recipe.evaluate.seed, class_numbers(cohort, classes)
    # For matrices this small, BLAS threads cost more than they give.
    threads = threadpool_limits(1 if len(cohort) < 300 else None, "blas")
    with threads, space.stage("Classifiers", recipe.evaluate.folds + 1) as advance:
        outcomes = cross_validate(
            measured, truth, people_of(cohort), folds, recipe.classifier, seed, advance
        )
        model = fit_model(cohort, measured, fingerprints, classes, recipe, extractor.weights)
        advance()
    scores = {name: score(answers, seed) for name, answers in outcomes.items()}
    primary = outcomes[recipe.classifier.primary]
    predictions = prediction_table(cohort, model, primary.predicted, primary.probabilities)
    predictions.insert(2, "fold", folds)

    tables = write_derivatives(prepared, recipe.preprocess, space)
    notes = notes_on(prepared) + study.notes
    result = RunResult(folder, *tables, model.simulated, notes, model, predictions, scores)
    save_model(model, folder / "model")
    export_features(passed, measured if export else None, space)
    write_table(folder / "predictions.tsv", predictions)
    write_table(folder / "folds.tsv", identities(cohort).assign(fold=folds))
    write_metrics(folder / "metrics.json", scores, model, simulated=model.simulated)
    write_text(folder / "recipe.toml", recipe.to_toml())
    write_report(
        result.report,
        "run",
        scans=prepared,
        recipe=recipe,
        simulated=model.simulated,
        notes=notes,
        model=model,
        scores=scores,
    )
    return result


def _folds(cohort: Cohort, classes: tuple[str, ...], settings: Evaluate) -> np.ndarray:
    labels, people = np.array([entry.label for entry in cohort], str), people_of(cohort)
    if absent := [name for name in classes if name not in labels]:
        raise PetvitError(f"no scan of {' or '.join(absent)} is left")
    folds = assign_folds(labels, people, settings.folds, settings.seed)
    for fold in range(settings.folds):
        for name, size in people_per_class(labels[folds != fold], people[folds != fold]).items():
            if size < 2:
                raise PetvitError(
                    f"with {settings.folds} folds, one would train on a single person of {name}, "
                    "and calibration needs two; add people"
                )
    return folds


def _folds_after_failures(
    scans: list[Prepared], classes: tuple[str, ...], settings: Evaluate
) -> np.ndarray:
    try:
        return _folds([scan.entry for scan in scans if scan.ok], classes, settings)
    except PetvitError as error:
        failures = [f"{scan.entry.name}: {scan.reason}" for scan in scans if not scan.ok]
        heading = "too many scans failed their checks (`petvit preprocess` shows their fits)"
        raise PetvitError(f"{listing(heading, failures)}\n{error}") from error
