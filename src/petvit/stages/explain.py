"""A scan's evidence map, through the cache, and the norms that evidence starts from."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from petvit.cohorts.labels import severity_order
from petvit.estimators.kinds import block_of
from petvit.execution.pools import Pool
from petvit.execution.tasks import installation
from petvit.execution.workspace import Workspace
from petvit.explanation.evidence import Explainer
from petvit.explanation.maps import Maps
from petvit.features.block import Features
from petvit.features.inside import volume_contributions
from petvit.model.model import class_numbers
from petvit.model.norms import Norms, z_reference
from petvit.recipe import Recipe
from petvit.stages.extract import features_key
from petvit.stages.preprocessed import PreprocessedScan
from petvit.storage.cache import key_of


def norms_of(
    scans: Sequence[PreprocessedScan],
    measured: Features,
    classes: tuple[str, ...],
    recipe: Recipe,
    workspace: Workspace,
) -> Norms:
    return Norms.of(
        zip((scan.volume(workspace.cache) for scan in scans), measured["regional"], strict=True),
        measured[block_of(recipe.classifier.primary)],
        class_numbers([scan.entry for scan in scans], classes),
        severity_order(classes, recipe.evaluate.control),
        z_reference(scans[0].entry.tracer, recipe.preprocess)[1],
    )


def pool_for(explainer: Explainer, count: int, workspace: Workspace) -> closing[Pool]:
    """A backward pass takes too much memory to be made on every core at once."""
    return workspace.threads(0 if explainer.needs_network else count)


def evidence_map(
    scan: PreprocessedScan,
    volume: np.ndarray,
    own: Features,
    explainer: Explainer,
    workspace: Workspace,
) -> Maps:
    def through_network(baseline: np.ndarray, weights: np.ndarray) -> np.ndarray:
        extractor = explainer.extractor
        key = key_of(installation(), features_key(scan, extractor), baseline, weights)
        return workspace.cache.array(
            key, lambda: volume_contributions(extractor, volume, baseline, weights)
        )

    evidence = explainer(volume, own, through_network)
    return {} if evidence is None else {"evidence": evidence}
