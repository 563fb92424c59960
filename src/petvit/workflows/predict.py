"""`petvit predict`."""

from pathlib import Path

import numpy as np

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Images, Scans
from petvit.encoding.votes import tally
from petvit.evaluation.scores import Outcomes, Scores, score
from petvit.model.model import Model, class_numbers, people_of
from petvit.model.roster import Recognised, refuse_shared_scans
from petvit.model.saving import load_model
from petvit.preprocessing.fingerprint import same_scan
from petvit.recipe import Settings
from petvit.report.pages import write_report
from petvit.storage.files import write_text
from petvit.storage.tables import write_table
from petvit.workflows.applying import extractor_of, matched, prepare_for
from petvit.workflows.derivatives import prefixes_of, write_derivatives
from petvit.workflows.measuring import measure
from petvit.workflows.results import PredictResult
from petvit.workflows.scan_reports import report_scans
from petvit.workflows.summaries import notes_on, prediction_table, write_metrics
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
    cohort, extractor = matched(given, model), extractor_of(model, settings, device)
    with workspace(output, "predict", jobs=jobs, progress=progress, cache=cache) as space:
        prepared = prepare_for(model, cohort, space)
        passed = [scan for scan in prepared if scan.ok]
        usable, measured = [scan.entry for scan in passed], measure(passed, extractor, space)
        probabilities, known, scores = np.empty((0, len(model.classes))), Recognised({}, []), {}
        predicted, votes = np.empty(0, int), {}
        if passed:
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

        folder, tables = space.folder, write_derivatives(prepared, recipe.preprocess, space)
        prefixes = prefixes_of(prepared, passed)
        regions, predictions["report"], own = report_scans(
            model, extractor, passed, prefixes, measured, predictions, space
        )
        simulated = model.simulated or any(entry.simulated for entry in cohort)
        result = PredictResult(
            folder,
            *tables,
            simulated,
            notes_on(prepared),
            model,
            predictions,
            scores,
            regions,
            **vars(known),
        )
        write_table(folder / "predictions.tsv", predictions)
        write_text(folder / "recipe.toml", recipe.to_toml())
        if scores:
            write_metrics(
                folder / "metrics.json", scores, model, simulated=simulated, **vars(known)
            )
        else:
            (folder / "metrics.json").unlink(missing_ok=True)
        content = vars(result) | {"scans": prepared, "predictions": predictions.to_dict("records")}
        write_report(result.report, "predict", recipe=recipe, own=own, **content)
    return result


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
