"""`petvit predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Images, Scans
from petvit.execution.pools import Scheduler
from petvit.execution.repeating import LastRun
from petvit.execution.workspace import Workspace
from petvit.features.block import NETWORK
from petvit.features.votes import tally
from petvit.model.aliases import alias_notes, aliases_in, with_aliases
from petvit.model.model import Model
from petvit.model.operating import OperatingPoint
from petvit.model.saving import load_model
from petvit.model.subjects import Recognised
from petvit.outcomes import outcome_of
from petvit.outputs.derivatives import prefixes_of, write_derivatives
from petvit.outputs.methods import external_methods
from petvit.outputs.performance import retire_performance, write_performance
from petvit.outputs.results import PredictResult
from petvit.outputs.scan_reports import report_scans
from petvit.outputs.summaries import prediction_table, write_summary
from petvit.recipe import Settings
from petvit.stages.extract import Encoder, extract_features
from petvit.stages.preprocess import Preprocessing
from petvit.stages.preprocessed import PreprocessedScan, entries_of, fingerprints_of
from petvit.storage.tables import write_table
from petvit.study.applying import encoder_of, matched, without_outliers
from petvit.study.external import external_test, horizon_notes


def predict(
    model: str | Path | Model,
    scans: Scans,
    output: str | Path,
    *,
    tracer: str | None = None,
    t1: Images | None = None,
    ct: Images | None = None,
    orientation: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    prevalence: float | None = None,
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
        sensitivity: Sets the threshold so that the training study's held-out scans reach this.
        specificity: The same, for specificity. Give at most one of the two.
        prevalence: The positive class's share of the population, for probabilities and predictive
            values; by default, its share in training.
        settings: Only `encoder.backbone` may be set, to a copy of the model's weights.
        jobs: How many cores to use; by default, all.
        device: Where networks run: `auto`, `cpu`, `cuda` or `cuda:N`.
        cache: A cache folder to share between commands; by default, one inside `output`.
        scheduler: A Dask scheduler's address or a client, to spread the scans over a cluster.
        progress: Whether to show progress bars.
    """
    point = OperatingPoint(sensitivity, specificity, prevalence)
    model = (model if isinstance(model, Model) else load_model(model)).at(point)
    given = read_cohort(
        scans, tracer, fallback_tracer=model.tracer, t1=t1, ct=ct, orientation=orientation
    )
    cohort, encoder = matched(given, model), encoder_of(model, settings, device)
    notes = horizon_notes(cohort, model)
    workspace = Workspace(output, "predict", jobs, progress, cache, scheduler, scans)
    preprocessing = Preprocessing(cohort, model.recipe.preprocess, workspace)
    with workspace.claimed():
        sources = model.digest, vars(point), encoder.extractor.identity
        last = LastRun(workspace, preprocessing.compute(), *sources)
        if result := last.unchanged_result():
            return replace(result, model=model)
        with workspace.writing():
            result = _predict(model, encoder, workspace, preprocessing.scans(), notes)
        return last.record(result)


def _predict(
    model: Model,
    encoder: Encoder,
    workspace: Workspace,
    scans: list[PreprocessedScan],
    notes: list[str],
) -> PredictResult:
    recipe, everyone = model.recipe, without_outliers(scans, model, workspace)
    passed = [scan for scan in everyone if scan.ok]
    usable, features = entries_of(passed), extract_features(passed, encoder, workspace)
    probabilities, known = np.empty((0, len(model.classes))), Recognised({}, [])
    predicted, votes, outcome = np.empty(0, int), {}, outcome_of(recipe)
    if passed:
        predicted, probabilities = model.predict(features)
        if recipe.votes:
            names = (f"votes_{name}" for name in model.classes)
            votes = dict(zip(names, tally(features[NETWORK]).T, strict=True))
        fingerprints = fingerprints_of(passed)
        usable = with_aliases(usable, fingerprints)
        known = model.everyone.recognise(usable, fingerprints)
    test = external_test(model, outcome, passed, usable, features, known.trained_on)
    columns = outcome.columns(predicted, probabilities, model.classes)
    prevalence = model.operating_point.prevalence
    predictions = prediction_table(usable, columns).assign(
        **votes,
        threshold=model.threshold,
        training_prevalence=model.prevalence[model.positive],
        prevalence=prevalence or model.prevalence[model.positive],
        in_training=[entry.subject in known.trained_on for entry in usable],
    )
    if model.horizon:
        predictions["horizon_months"] = model.horizon.months
    notes = notes + alias_notes(usable, "each set counts as one person")
    written = write_derivatives(everyone, recipe.preprocess, workspace, notes, model)
    regions, predictions["report"], own = report_scans(
        model, encoder, passed, prefixes_of(everyone, passed), features, predictions, workspace
    )
    write_table(workspace.staging / "predictions.tsv", predictions)
    retire_performance(workspace.staging)
    content: dict[str, Any] = {"own": own, "predictions": predictions.to_dict("records")}
    if test:
        content |= {"section": outcome.section} | write_performance(
            workspace.staging,
            model,
            test.scores,
            test.review,
            outcome.figures(test.scores, model.classes, prevalence),
            external_methods(model, written.simulated),
            written.simulated,
            same_person=aliases_in(usable),
            **vars(known),
        )
    result = PredictResult(
        **vars(written),
        **vars(known),
        model=model,
        predictions=predictions,
        scores=test.scores if test else {},
        review=test.review if test else None,
        regions=regions,
    )
    return write_summary(result, "predict", everyone, recipe, workspace, **content)
