"""Explain each scan that `predict` gave a probability, and write its report."""

from typing import Any

import numpy as np
import pandas as pd

from petvit.classifiers.fitting import Classifier, Measurements
from petvit.explanation.evidence import Explainer
from petvit.explanation.regions import region_table
from petvit.model.model import Model
from petvit.model.norms import z_reference
from petvit.report.brains import brain_views
from petvit.report.pages import write_report
from petvit.storage.tables import write_table
from petvit.workflows.derivatives import file_names
from petvit.workflows.explaining import attention_maps, evidence_map, pool_for, write_maps
from petvit.workflows.measuring import Encoder, Extractor, attention_of
from petvit.workflows.parallel import in_order
from petvit.workflows.prepared import Prepared
from petvit.workflows.workspace import Workspace

_COLUMNS = ["subject", "session", "region", "hemisphere", "evidence", "attention", "z"]


def report_scans(
    model: Model,
    encoder: Encoder,
    scans: list[Prepared],
    prefixes: list[str],
    measured: Measurements,
    predictions: pd.DataFrame,
    space: Workspace,
) -> tuple[pd.DataFrame, list[str], dict[str, Any] | None]:
    """Returns every scan's regions, each report's path and, for a single scan, its content."""
    severity, answers = model.severity, predictions.to_dict("records")
    name, voi = z_reference(model.tracer, model.recipe.preprocess)
    explainer = _explainer(model, encoder.extractor)
    usual = explainer.inputs[None]
    start = model.classifier.answer(Measurements(usual, usual))[1][0, severity[-1]]
    paths = [f"reports/{prefix.rpartition('/')[2]}.html" for prefix in prefixes]

    def report(row: int) -> dict[str, Any]:
        scan, own = scans[row], measured[np.array([row])]
        volume, z = scan.volume(space.cache), np.full(len(scan.regional), np.nan)
        maps = evidence_map(scan, volume, own, explainer, space)
        maps |= attention_maps(attention_of(scan, encoder, space), encoder.extractor.slicer)
        if model.norms:
            maps["z"], z = model.norms.z_scores(volume, scan.regional, severity[0], voi)
        write_maps(maps, file_names(prefixes[row], model.tracer), space)
        regions = region_table(maps.get("evidence"), maps.get("attention"))
        content = {
            "scan": scan,
            "prediction": answers[row],
            "regions": regions.assign(z=z, subject=scan.entry.subject, session=scan.entry.session),
            "views": brain_views(maps | {"uptake": volume}),
            "z_reference": name,
            "start": start,
            "slices": own.features[0] if model.recipe.votes else None,
        }
        simulated = model.simulated or scan.entry.simulated
        write_report(
            space.draft / paths[row],
            "scan",
            model=model,
            simulated=simulated,
            notes=[],
            own=content,
        )
        return content

    tables, content = [], None
    with (
        pool_for(explainer, len(scans), space) as pool,
        space.stage("Reports", len(scans)) as advance,
    ):
        for content in in_order(report, range(len(scans)), pool):
            tables.append(content["regions"])
            advance()
    table = (
        pd.concat(tables, ignore_index=True)[_COLUMNS] if tables else pd.DataFrame(columns=_COLUMNS)
    )
    write_table(space.draft / "regions.tsv", table)
    space.draft.retire_like("reports", r"sub-[^\W_]+(_ses-[^\W_]+)?\.html")
    return table, paths, content if len(scans) == 1 else None


def _explainer(model: Model, extractor: Extractor) -> Explainer:
    classifier, severity = model.classifier, model.severity
    if model.norms:
        return Explainer(classifier, extractor, severity, *model.norms.baseline(severity[0]))
    assert isinstance(classifier, Classifier)  # format 1 has only the mean of all its scans
    return Explainer(classifier, extractor, severity, classifier.projection.mean, None)
