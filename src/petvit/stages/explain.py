"""A scan's evidence maps, and the normative reference that evidence starts from."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from petvit.cohorts.labels import severity_order
from petvit.estimators.kinds import blocks_of
from petvit.execution.pools import Pool
from petvit.execution.tasks import installation
from petvit.execution.workspace import Workspace
from petvit.explanation.evidence import Explainer
from petvit.features.block import Features
from petvit.features.inside import volume_contributions
from petvit.model.model import class_numbers
from petvit.model.normative import NormativeReference
from petvit.recipe import Recipe
from petvit.stages.extract import Encoder, features_key, network_input
from petvit.stages.preprocessed import PreprocessedScan
from petvit.storage.cache import key_of


def normative_reference(
    scans: Sequence[PreprocessedScan],
    features: Features,
    classes: tuple[str, ...],
    recipe: Recipe,
    workspace: Workspace,
) -> NormativeReference:
    """Sum the images and `features` of labelled `scans` into a normative reference."""
    return NormativeReference.of(
        zip((scan.volume(workspace.cache) for scan in scans), features["regional"], strict=True),
        features.joined(blocks_of(recipe.classifier.primary, recipe.classifier)),
        class_numbers([scan.entry for scan in scans], classes),
        severity_order(classes, recipe.evaluate.control),
        scans[0].entry.tracer,
        recipe.preprocess,
    )


def pool_for(explainer: Explainer, count: int, workspace: Workspace) -> closing[Pool]:
    """Return threads for explaining `count` scans; none if backward passes would fill memory."""
    return workspace.threads(0 if explainer.needs_network else count)


def evidence_maps(
    scan: PreprocessedScan,
    volume: np.ndarray,
    own: Features,
    explainer: Explainer,
    encoder: Encoder,
    workspace: Workspace,
) -> dict[int, np.ndarray]:
    """Return a `scan`'s evidence, from its SUVR `volume` and its `own` features.

    There is a map for the number of every class but the control, with the most affected last.
    Passes through the network are cached.
    """

    def through_network(baseline: np.ndarray, weights: np.ndarray) -> np.ndarray:
        def contributions() -> np.ndarray:
            shown, usual = (
                network_input(image, encoder.recipe, encoder.tracer) for image in (volume, baseline)
            )
            return volume_contributions(encoder.extractor, shown, usual, weights)

        key = key_of(installation(), features_key(scan, encoder.extractor), baseline, weights)
        return workspace.cache.array(key, contributions)

    maps = {n: explainer(volume, own, through_network, n) for n in explainer.severity[1:]}
    return {number: evidence for number, evidence in maps.items() if evidence is not None}
