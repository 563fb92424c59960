"""`petvit predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Images, Scans
from petvit.evaluation.scores import Predictions, Scores, score
from petvit.execution.pools import Scheduler
from petvit.execution.repeating import LastRun
from petvit.execution.workspace import Workspace
from petvit.features.block import NETWORK
from petvit.features.votes import tally
from petvit.model.aliases import alias_notes, aliases_in, with_aliases
from petvit.model.model import Model, class_numbers, people_of
from petvit.model.roster import Recognised, check_shared_scans
from petvit.model.saving import load_model
from petvit.outputs.derivatives import prefixes_of, write_derivatives
from petvit.outputs.results import PredictResult
from petvit.outputs.scan_reports import report_scans
from petvit.outputs.summaries import prediction_table, write_metrics, write_summary
from petvit.preprocessing.fingerprint import same_scan
from petvit.recipe import Settings
from petvit.stages.extract import Encoder, extract_features
from petvit.stages.preprocess import Preprocessing
from petvit.stages.preprocessed import PreprocessedScan, entries_of, fingerprints_of
from petvit.storage.tables import write_table
from petvit.study.applying import encoder_of, matched, screened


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
    scheduler: Scheduler = None,
    progress: bool = True,
) -> PredictResult:
    """Probabilities for raw scans, under the model's own recipe.

    `scans` is a cohort table (a path or a DataFrame), or one or more paths or nibabel images.
    Labelled scans are also scored as an external test, without the people whom the model was
    trained on. Only `encoder.backbone` may be set, to a copy of the same weights.
    """
    model = model if isinstance(model, Model) else load_model(model)
    given = read_cohort(
        scans, tracer, fallback_tracer=model.tracer, t1=t1, ct=ct, orientation=orientation
    )
    cohort, encoder = matched(given, model), encoder_of(model, settings, device)
    workspace = Workspace(output, "predict", jobs, progress, cache, scheduler, scans)
    preprocessing = Preprocessing(cohort, model.recipe.preprocess, workspace)
    with workspace.claimed():
        last = LastRun(workspace, preprocessing.compute(), model.digest, encoder.extractor.identity)
        if result := last.unchanged_result():
            return replace(result, model=model)
        with workspace.writing():
            result = _predict(model, encoder, workspace, preprocessing.scans())
        return last.record(result)


def _predict(
    model: Model, encoder: Encoder, workspace: Workspace, scans: list[PreprocessedScan]
) -> PredictResult:
    recipe, prepared = model.recipe, screened(scans, model, workspace)
    passed = [scan for scan in prepared if scan.ok]
    usable, measured = entries_of(passed), extract_features(passed, encoder, workspace)
    probabilities, known, scores = np.empty((0, len(model.classes))), Recognised({}, []), {}
    predicted, votes = np.empty(0, int), {}
    if passed:
        predicted, probabilities = model.classifier.predict(measured)
        if recipe.votes:
            columns = (f"votes_{name}" for name in model.classes)
            votes = dict(zip(columns, tally(measured[NETWORK]).T, strict=True))
        fingerprints = fingerprints_of(passed)
        usable = with_aliases(usable, fingerprints)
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
    notes = alias_notes(usable, "each set counts as one person")
    written = write_derivatives(prepared, recipe.preprocess, workspace, notes, model)
    regions, predictions["report"], own = report_scans(
        model, encoder, passed, prefixes_of(prepared, passed), measured, predictions, workspace
    )
    write_table(workspace.staging / "predictions.tsv", predictions)
    workspace.staging.retire("metrics.json")
    if scores:
        write_metrics(
            workspace.staging / "metrics.json",
            scores,
            model,
            simulated=written.simulated,
            same_person=aliases_in(usable),
            **vars(known),
        )
    result = PredictResult(
        **vars(written),
        **vars(known),
        model=model,
        predictions=predictions,
        scores=scores,
        regions=regions,
    )
    rows = predictions.to_dict("records")
    return write_summary(result, "predict", prepared, recipe, workspace, own=own, predictions=rows)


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
    check_shared_scans(tested, same_scan(fingerprints, fingerprints, model.roster.fingerprints))
    truth, predicted = class_numbers(tested, model.classes), predicted[rows]
    outcomes = Predictions(truth, predicted, probabilities, people_of(tested), np.zeros_like(truth))
    return {model.classifier.name: score(outcomes, model.recipe.evaluate.seed)}
