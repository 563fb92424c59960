"""Explain each scan that `predict` gave a probability, and write its report."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from petvit.classifiers.fitting import Classifier, Measurements
from petvit.cohorts.labels import severity_order
from petvit.explanation.evidence import Explainer
from petvit.explanation.regions import region_table
from petvit.model.model import Model
from petvit.model.norms import z_reference
from petvit.report.brains import brain_views
from petvit.report.pages import write_report
from petvit.storage.atomic import replacing
from petvit.storage.tables import write_table
from petvit.workflows.explaining import explain, write_maps
from petvit.workflows.measuring import Extractor
from petvit.workflows.preparation import Prepared
from petvit.workflows.workspace import Workspace


def report_scans(
    model: Model,
    extractor: Extractor,
    scans: list[Prepared],
    prefixes: list[str],
    measured: Measurements,
    predictions: pd.DataFrame,
    space: Workspace,
) -> tuple[pd.DataFrame, list[str], dict[str, Any] | None]:
    """Returns every scan's regions, each report's path and, for a single scan, its content."""
    severity = severity_order(model.classes)
    name, voi = z_reference(model.tracer, model.recipe.preprocess)
    explainer = _explainer(model, extractor)
    usual = explainer.inputs[None]
    start = model.classifier.answer(Measurements(usual, usual))[1][0, severity[-1]]
    tables, paths, content = [], [], None
    with (
        replacing(space.folder / "reports") as folder,
        space.stage("Reports", len(scans)) as advance,
    ):
        folder.mkdir()
        for row, (scan, prediction) in enumerate(
            zip(scans, predictions.to_dict("records"), strict=True)
        ):
            own, volume = measured[np.array([row])], scan.volume(space.cache)
            maps, z = (
                explain(scan, own, explainer, space),
                np.full(len(scan.regional), np.nan),
            )
            if model.norms:
                z_map, z = model.norms.z_scores(volume, scan.regional, severity[0], voi)
                maps = replace(maps, z=z_map)
            write_maps(maps, prefixes[row], model.tracer, space)
            regions = region_table(maps.evidence, maps.attention).assign(z=z)
            content = {
                "scan": scan,
                "prediction": prediction,
                "regions": regions,
                "views": brain_views(maps.evidence, maps.attention, maps.z, volume),
                "z_reference": name,
                "start": start,
                "slices": own.features[0] if model.recipe.votes else None,
            }
            paths.append(f"reports/{prefixes[row].rpartition('/')[2]}.html")
            simulated = model.simulated or scan.entry.simulated
            write_report(
                folder / paths[-1].removeprefix("reports/"),
                "scan",
                model=model,
                simulated=simulated,
                notes=[],
                own=content,
            )
            tables.append(regions.assign(subject=scan.entry.subject, session=scan.entry.session))
            advance()
    columns = ["subject", "session", "region", "hemisphere", "evidence", "attention", "z"]
    table = (
        pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
    )
    write_table(space.folder / "regions.tsv", table)
    return table, paths, content if len(scans) == 1 else None


def _explainer(model: Model, extractor: Extractor) -> Explainer:
    classifier, severity = model.classifier, severity_order(model.classes)
    if model.norms:
        return Explainer(classifier, extractor, severity, *model.norms.baseline(severity[0]))
    assert isinstance(classifier, Classifier)  # format 1 has only the mean of all its scans
    mean = classifier.projection.mean
    return Explainer(classifier, extractor, severity, mean, None)
