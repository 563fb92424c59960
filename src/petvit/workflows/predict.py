"""`petvit predict`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Images, Scans
from petvit.encoding.votes import tally
from petvit.evaluation.scores import Outcomes, Scores, score
from petvit.model.aliases import alias_notes, aliases_in, with_aliases
from petvit.model.model import Model, class_numbers, people_of
from petvit.model.roster import Recognised, refuse_shared_scans
from petvit.model.saving import load_model
from petvit.preprocessing.fingerprint import same_scan
from petvit.recipe import Settings
from petvit.storage.tables import write_table
from petvit.workflows.applying import encoder_of, matched, screened
from petvit.workflows.derivatives import prefixes_of, write_derivatives
from petvit.workflows.measuring import Encoder, measure
from petvit.workflows.pools import Scheduler
from petvit.workflows.preparation import Preparation
from petvit.workflows.prepared import Prepared, entries_of, fingerprints_of
from petvit.workflows.results import PredictResult
from petvit.workflows.scan_reports import report_scans
from petvit.workflows.summaries import notes_on, prediction_table, write_metrics, write_summary
from petvit.workflows.workspace import Workspace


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
    space = Workspace(output, "predict", jobs, progress, cache, scheduler, scans)
    work = partial(_predict, model, encoder, space)
    sources = model.digest, encoder.extractor.identity
    return replace(
        Preparation(cohort, model.recipe.preprocess, space).then(work, *sources), model=model
    )


def _predict(
    model: Model, encoder: Encoder, space: Workspace, scans: list[Prepared]
) -> PredictResult:
    recipe, prepared = model.recipe, screened(scans, model, space)
    passed = [scan for scan in prepared if scan.ok]
    usable, measured = entries_of(passed), measure(passed, encoder, space)
    probabilities, known, scores = np.empty((0, len(model.classes))), Recognised({}, []), {}
    predicted, votes = np.empty(0, int), {}
    if passed:
        predicted, probabilities = model.classifier.answer(measured)
        if recipe.votes:
            columns = (f"votes_{name}" for name in model.classes)
            votes = dict(zip(columns, tally(measured.features).T, strict=True))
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
    tables = write_derivatives(prepared, recipe.preprocess, space)
    regions, predictions["report"], own = report_scans(
        model, encoder, passed, prefixes_of(prepared, passed), measured, predictions, space
    )
    simulated = model.simulated or any(scan.entry.simulated for scan in prepared)
    write_table(space.draft / "predictions.tsv", predictions)
    space.draft.retire("metrics.json")
    if scores:
        write_metrics(
            space.draft / "metrics.json",
            scores,
            model,
            simulated=simulated,
            same_person=aliases_in(usable),
            **vars(known),
        )
    notes = notes_on(prepared) + alias_notes(usable, "each set counts as one person")
    common = space.folder, *tables, simulated, notes
    result = PredictResult(*common, model, predictions, scores, regions, **vars(known))
    rows = predictions.to_dict("records")
    return write_summary(result, "predict", prepared, recipe, space, own=own, predictions=rows)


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
