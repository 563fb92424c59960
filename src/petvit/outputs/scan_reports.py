"""Explain each scan that `predict` gave a probability, and write its report."""

from typing import Any

import numpy as np
import pandas as pd

from petvit.estimators.fitting import Classifier
from petvit.execution.parallel import in_order
from petvit.execution.workspace import Workspace
from petvit.explanation.evidence import Explainer
from petvit.explanation.maps import attention_maps
from petvit.explanation.regions import region_table
from petvit.features.block import NETWORK, Features
from petvit.model.model import Model
from petvit.model.normative import comparable_uptake, z_reference
from petvit.outputs.brains import brain_views
from petvit.outputs.derivatives import file_names
from petvit.outputs.maps import write_maps
from petvit.outputs.pages import write_report
from petvit.stages.explain import evidence_map, pool_for
from petvit.stages.extract import Encoder, Extractor, attention_of
from petvit.stages.preprocessed import PreprocessedScan
from petvit.storage.tables import write_table

_COLUMNS = ["subject", "session", "region", "hemisphere", "evidence", "attention", "z"]


def report_scans(
    model: Model,
    encoder: Encoder,
    scans: list[PreprocessedScan],
    prefixes: list[str],
    features: Features,
    predictions: pd.DataFrame,
    workspace: Workspace,
) -> tuple[pd.DataFrame, list[str], dict[str, Any] | None]:
    """Returns every scan's regions, each report's path and, for a single scan, its content."""
    severity, answers = model.severity, predictions.to_dict("records")
    name, _ = z_reference(model.tracer, model.recipe.preprocess)
    explainer = _explainer(model, encoder.extractor)
    paths = [f"reports/{prefix.rpartition('/')[2]}.html" for prefix in prefixes]

    def report(row: int) -> dict[str, Any]:
        scan, own = scans[row], features.take([row])
        regional = own["regional"][0]
        baseline = own.parted(model.classifier.blocks, explainer.inputs)
        control = Features({block: values[None] for block, values in baseline.items()})
        volume, z = scan.volume(workspace.cache), np.full(len(regional), np.nan)
        maps = evidence_map(scan, volume, own, explainer, encoder, workspace)
        maps |= attention_maps(attention_of(scan, encoder, workspace), encoder.extractor.slicer)
        if model.normative:
            uptake = comparable_uptake(volume, regional, model.tracer, model.recipe.preprocess)
            maps["z"], z = model.normative.z_scores(uptake, severity[0])
        write_maps(maps, file_names(prefixes[row], model.tracer), workspace)
        regions = region_table(maps.get("evidence"), maps.get("attention"))
        content = {
            "scan": scan,
            "prediction": answers[row],
            "regions": regions.assign(z=z, subject=scan.entry.subject, session=scan.entry.session),
            "views": brain_views(maps | {"uptake": volume}),
            "z_reference": name,
            "start": model.classifier.predict(control)[1][0, severity[-1]],
            "slices": own[NETWORK][0] if model.recipe.votes else None,
        }
        simulated = model.simulated or scan.entry.simulated
        write_report(
            workspace.staging / paths[row],
            "scan",
            model=model,
            simulated=simulated,
            notes=[],
            own=content,
        )
        return content

    tables, content = [], None
    with (
        pool_for(explainer, len(scans), workspace) as pool,
        workspace.stage("Reports", len(scans)) as advance,
    ):
        for content in in_order(report, range(len(scans)), pool):
            tables.append(content["regions"])
            advance()
    table = (
        pd.concat(tables, ignore_index=True)[_COLUMNS] if tables else pd.DataFrame(columns=_COLUMNS)
    )
    write_table(workspace.staging / "regions.tsv", table)
    workspace.staging.retire_like("reports", r"sub-[^\W_]+(_ses-[^\W_]+)?\.html")
    return table, paths, content if len(scans) == 1 else None


def _explainer(model: Model, extractor: Extractor) -> Explainer:
    classifier, severity = model.classifier, model.severity
    if model.normative:
        return Explainer(classifier, extractor, severity, *model.normative.baseline(severity[0]))
    assert isinstance(classifier, Classifier)  # format 1 has only the mean of all its scans
    return Explainer(classifier, extractor, severity, classifier.projection.mean, None)
