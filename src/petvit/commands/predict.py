"""`petvit predict`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Images, Scans
from petvit.evaluation.scores import Predictions, Scores
from petvit.execution.pools import Scheduler
from petvit.execution.repeating import LastRun
from petvit.execution.workspace import Workspace
from petvit.features.block import NETWORK
from petvit.features.votes import tally
from petvit.model.aliases import alias_notes, aliases_in, with_aliases
from petvit.model.model import Model, people_of
from petvit.model.saving import load_model
from petvit.model.subjects import Recognised, check_shared_scans
from petvit.outcomes import outcome_of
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
from petvit.study.applying import encoder_of, matched, without_outliers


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
    """Give probabilities and maps for raw scans, under the model's own recipe.

    Labelled scans are also scored as an external test, without the people whom the model was
    trained on.

    Args:
        model: A `model` folder, the output folder that holds one, or a loaded model.
        scans: A cohort table (a path or a DataFrame), or one or more paths or nibabel images.
        output: The folder for the results. Earlier results in it are replaced.
        tracer: The tracer of scans whose table and header do not name one.
        t1: A T1 MRI for each bare scan.
        ct: A CT for each bare scan.
        orientation: The sides of images whose files do not state them, such as `LAS`.
        settings: Only `encoder.backbone` may be set, to a copy of the model's weights.
        jobs: How many cores to use; by default, all.
        device: Where networks run: `auto`, `cpu`, `cuda` or `cuda:N`.
        cache: A cache folder to share between commands; by default, one inside `output`.
        scheduler: A Dask scheduler's address or a client, to spread the scans over a cluster.
        progress: Whether to show progress bars.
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
    recipe, everyone = model.recipe, without_outliers(scans, model, workspace)
    passed = [scan for scan in everyone if scan.ok]
    usable, features = entries_of(passed), extract_features(passed, encoder, workspace)
    probabilities, known, scores = np.empty((0, len(model.classes))), Recognised({}, []), {}
    predicted, votes = np.empty(0, int), {}
    if passed:
        predicted, probabilities = model.classifier.predict(features)
        if recipe.votes:
            names = (f"votes_{name}" for name in model.classes)
            votes = dict(zip(names, tally(features[NETWORK]).T, strict=True))
        fingerprints = fingerprints_of(passed)
        usable = with_aliases(usable, fingerprints)
        known = model.everyone.recognise(usable, fingerprints)
        scores = _external_test(
            usable, predicted, probabilities, fingerprints, known.trained_on, model
        )
    columns = outcome_of(recipe).columns(predicted, probabilities, model.classes)
    predictions = prediction_table(usable, columns).assign(
        **votes,
        threshold=model.threshold,
        training_prevalence=model.prevalence[model.positive],
        in_training=[entry.subject in known.trained_on for entry in usable],
    )
    notes = alias_notes(usable, "each set counts as one person")
    written = write_derivatives(everyone, recipe.preprocess, workspace, notes, model)
    regions, predictions["report"], own = report_scans(
        model, encoder, passed, prefixes_of(everyone, passed), features, predictions, workspace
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
    return write_summary(result, "predict", everyone, recipe, workspace, own=own, predictions=rows)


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
    check_shared_scans(tested, same_scan(fingerprints, fingerprints, model.subjects.fingerprints))
    outcome = outcome_of(model.recipe)
    predictions = Predictions(
        y=outcome.targets(tested, model.classes),
        predicted=predicted[rows],
        probabilities=probabilities,
        groups=people_of(tested),
        folds=np.zeros(len(rows), int),
    )
    return {model.classifier.name: outcome.score([predictions], model.recipe.evaluate.seed)}
