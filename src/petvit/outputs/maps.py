"""Write evidence and attention maps: each scan's, and a study's means by class."""

from collections.abc import Iterator, Mapping

import numpy as np

from petvit.brain.grid import MNI
from petvit.estimators.fitting import Classifier, Voter
from petvit.evaluation.splits import UNTESTED
from petvit.execution.parallel import in_order
from petvit.execution.tasks import installation
from petvit.execution.workspace import Workspace
from petvit.explanation.evidence import Explainer
from petvit.explanation.maps import HEADS_STEP, GroupMaps, Maps, MapSums, attention_maps
from petvit.model.normative import NormativeReference
from petvit.outputs.derivatives import bids_labels, file_names
from petvit.stages.explain import evidence_map, pool_for
from petvit.stages.extract import attention_of, features_key, slicer_for
from petvit.storage.cache import key_of
from petvit.storage.files import write_bytes
from petvit.storage.images import compact_nifti_gz
from petvit.study.networks import FoldNetworks
from petvit.study.normative import FoldReferences


def write_maps(maps: Maps, names: Mapping[str, str], workspace: Workspace) -> None:
    """Write each of the `maps` as NIfTI, under the name that `names` has for its kind."""
    for kind, voxels in maps.items():
        if kind == "heads":
            image = MNI.every(HEADS_STEP).image(np.moveaxis(voxels, 0, -1))
        else:
            image = MNI.image(voxels)
        write_bytes(workspace.staging / names[kind], compact_nifti_gz(image))


def write_study_maps(
    networks: FoldNetworks,
    models: Mapping[int, Classifier | Voter],
    normative: FoldReferences,
    prefixes: list[str],
) -> GroupMaps:
    """Explain each tested scan by the model that tested it, and write its maps and their means.

    Args:
        networks: The study's scans, folds and features.
        models: The primary classifier of each fold.
        norms: The folds' normative references, which evidence starts from.
        prefixes: The start of each scan's file names.
    """
    study, workspace, sums = networks.study, networks.workspace, MapSums()
    with workspace.stage("Maps", int((networks.split.folds[0] != UNTESTED).sum())) as advance:
        for fold, model in models.items():
            for row, evidence, attention in _fold_maps(
                networks, fold, model, normative.without(fold), prefixes
            ):
                sums.add(networks.scans[row].entry, evidence, attention)
                advance()
    means = sums.means(study.classes, study.severity, slicer_for(study.recipe, study.tracer))
    workspace.staging.retire_like("maps", r"(class-[^\W_]+_)?(evidence|attention|heads)\.nii\.gz")
    labels = bids_labels(means.by_class, "class")
    named = {f"{labels[label]}_": maps for label, maps in means.by_class.items()}
    for prefix, maps in (named | {"": means.overall}).items():
        write_maps(maps, {kind: f"maps/{prefix}{kind}.nii.gz" for kind in maps}, workspace)
    return means


def _fold_maps(
    networks: FoldNetworks,
    fold: int,
    model: Classifier | Voter,
    normative: NormativeReference,
    prefixes: list[str],
) -> Iterator[tuple[int, np.ndarray, np.ndarray | None]]:
    """Write the maps of one fold's scans. Yields each one's row, evidence and attention."""
    workspace, severity, folds = (
        networks.workspace,
        networks.study.severity,
        networks.split.folds[0],
    )
    encoder, features = networks.encoder(fold), networks.features(fold)
    controls = (folds != fold) & (networks.labels == severity[0])
    explainer = Explainer(
        classifier=model,
        extractor=encoder.extractor,
        severity=severity,
        inputs=features.take(controls).joined(model.blocks).mean(axis=0, dtype=np.float32),
        volume=normative.baseline(severity[0])[1],
    )

    def explain(row: int) -> tuple[int, np.ndarray, np.ndarray | None]:
        scan, names = networks.scans[row], file_names(prefixes[row], networks.study.tracer)
        volume, cells = scan.volume(workspace.cache), attention_of(scan, encoder, workspace)
        maps = evidence_map(scan, volume, features.take([row]), explainer, encoder, workspace)
        key = key_of(installation(), features_key(scan, encoder.extractor))
        if cells is not None and not workspace.staging.keeps(
            key, names["attention"], names["heads"]
        ):
            maps |= attention_maps(cells, encoder.extractor.slicer)
        write_maps(maps, names, workspace)
        return row, maps["evidence"], cells

    rows = np.flatnonzero(folds == fold).tolist()
    with pool_for(explainer, len(rows), workspace) as pool:
        yield from in_order(explain, rows, pool)
