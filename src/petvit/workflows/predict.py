"""`petvit predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from petvit.cohorts.cohort import Cohort, included
from petvit.cohorts.labels import label_key
from petvit.cohorts.reading import read_cohort
from petvit.cohorts.routes import with_images
from petvit.cohorts.rows import Images, Scans
from petvit.encoding.votes import tally
from petvit.errors import PetvitError, listing
from petvit.evaluation.scores import Outcomes, Scores, score
from petvit.model.model import Model, class_numbers, people_of
from petvit.model.roster import Recognised, refuse_shared_scans
from petvit.model.saving import load_model
from petvit.preprocessing.fingerprint import same_scan
from petvit.recipe import Settings, load_recipe, parse_settings
from petvit.report.pages import write_report
from petvit.storage.files import write_text
from petvit.storage.tables import write_table
from petvit.workflows.derivatives import protect_inputs, write_derivatives
from petvit.workflows.measuring import Extractor, extractor_for, measure
from petvit.workflows.preparation import cache_keys, prepare
from petvit.workflows.results import PredictResult, notes_on, prediction_table, write_metrics
from petvit.workflows.study import merged
from petvit.workflows.workspace import workspace


def predict(
    model: str | Path | Model,
    scans: Scans,
    output: str | Path,
    *,
    tracer: str | None = None,
    t1: Images | None = None,
    ct: Images | None = None,
    orientation: str | None = None,
    settings: Settings = (),
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    progress: bool = True,
) -> PredictResult:
    """Probabilities for raw scans, under the model's own recipe.

    `scans` is a cohort table (a path or a DataFrame), or one or more paths or nibabel images.
    Labelled scans are also scored as an external test, without the people whom the model was
    trained on. Only `encoder.backbone` may be set, to a copy of the same weights.
    """
    model = model if isinstance(model, Model) else load_model(model)
    recipe = model.recipe
    given = read_cohort(
        scans, tracer, fallback_tracer=model.tracer, t1=t1, ct=ct, orientation=orientation
    )
    cohort = with_images(
        _matched(merged(given, recipe.evaluate), model), recipe.preprocess, fixed=True
    )
    extractor = _extractor(model, settings, device)
    with workspace(output, "predict", jobs=jobs, progress=progress, cache=cache) as space:
        protect_inputs(cohort, space)
        prepared = prepare(cohort, cache_keys(cohort, recipe.preprocess), recipe.preprocess, space)
        passed = [scan for scan in prepared if scan.ok]
        usable = [scan.entry for scan in passed]
        probabilities, known, scores = np.empty((0, len(model.classes))), Recognised({}, []), {}
        predicted, votes = np.empty(0, int), {}
        if passed:
            measured = measure(passed, extractor, space)
            predicted, probabilities = model.classifier.answer(measured)
            if recipe.votes:
                columns = (f"votes_{name}" for name in model.classes)
                votes = dict(zip(columns, tally(measured.features).T, strict=True))
            fingerprints = np.array([scan.fingerprint for scan in passed])
            known = model.everyone.recognise(usable, fingerprints)
            scores = _external_test(
                usable, predicted, probabilities, fingerprints, known.trained_on, model
            )
        predictions = prediction_table(usable, model, predicted, probabilities).assign(
            **votes,
            threshold=model.threshold,
            training_prevalence=model.prevalence[model.positive],
            in_training=[entry.subject in known.trained_on for entry in usable],
        )

        simulated = model.simulated or any(entry.simulated for entry in cohort)
        tables = write_derivatives(prepared, recipe.preprocess, space)
        result = PredictResult(
            space.folder,
            *tables,
            simulated,
            notes_on(prepared),
            model,
            predictions,
            scores,
            **vars(known),
        )
        write_table(space.folder / "predictions.tsv", predictions)
        write_text(space.folder / "recipe.toml", recipe.to_toml())
        if scores:
            write_metrics(
                space.folder / "metrics.json",
                scores,
                model,
                simulated=simulated,
                **vars(known),
            )
        else:
            (space.folder / "metrics.json").unlink(missing_ok=True)
        content = vars(result) | {"scans": prepared, "predictions": predictions.to_dict("records")}
        write_report(result.report, "predict", recipe=recipe, **content)
    return result


def _matched(cohort: Cohort, model: Model) -> Cohort:
    """The cohort with the model's spelling of each label, if its tracer and classes fit."""
    spellings = {label_key(name): name for name in ("", *model.classes)}
    problems = []
    for entry in included(cohort):
        if entry.tracer != model.tracer:
            problems.append(
                f"{entry.name}: the tracer is {entry.tracer}, but the model's is {model.tracer}"
            )
        if label_key(entry.label) not in spellings:
            classes = ", ".join(model.classes)
            problems.append(f"{entry.name}: the label {entry.label!r} is not one of {classes}")
    if problems:
        raise PetvitError(listing("these scans do not match the model", problems))
    return [
        replace(entry, label=spellings.get(label_key(entry.label), entry.label)) for entry in cohort
    ]


def _extractor(model: Model, settings: Settings, device: str) -> Extractor:
    changes = parse_settings(settings)
    if others := sorted(set(changes) - {"encoder.backbone"}):
        raise PetvitError(
            f"predict follows the model's own recipe, so {', '.join(others)} cannot be set"
        )
    recipe = load_recipe(model.recipe, changes)
    extractor = extractor_for(recipe, model.tracer, device)
    if extractor.weights != model.backbone_digest:
        raise PetvitError(
            f"the weights of {recipe.encoder.backbone} are not those that the model was trained "
            "with; give a folder that holds those with --set encoder.backbone=FOLDER"
        )
    return extractor


def _external_test(
    cohort: Cohort,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    fingerprints: np.ndarray,
    trained_on: dict[str, str],
    model: Model,
) -> dict[str, Scores]:
    rows = [
        row for row, entry in enumerate(cohort) if entry.label and entry.subject not in trained_on
    ]
    if not rows:
        return {}
    tested, probabilities = [cohort[row] for row in rows], probabilities[rows]
    fingerprints = fingerprints[rows]
    refuse_shared_scans(tested, same_scan(fingerprints, fingerprints, model.roster.fingerprints))
    truth, predicted = class_numbers(tested, model.classes), predicted[rows]
    outcomes = Outcomes(truth, predicted, probabilities, people_of(tested), np.zeros_like(truth))
    return {model.classifier.name: score(outcomes, model.recipe.evaluate.seed)}
