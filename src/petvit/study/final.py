"""The model that a study saves."""

import numpy as np

from petvit.model.model import Model, fit_model
from petvit.model.norms import Norms
from petvit.model.roster import backbone_roster
from petvit.stages.preprocessed import entries_of, fingerprints_of
from petvit.study.networks import FoldNetworks


def fit_final_model(networks: FoldNetworks, norms: Norms) -> Model:
    """Fit the primary classifier on everyone but the test people of a single split.

    `norms` is the normative reference of those same scans.
    """
    study, split = networks.study, networks.split
    final, train = networks.extract(split.count), split.known(split.count)
    scans = [networks.scans[row] for row in np.flatnonzero(train)]
    with networks.workspace.stage("Final model", 0 if networks.is_small else 1) as advance:
        model = fit_model(
            cohort=entries_of(scans),
            features=final.features if train.all() else final.features.take(train),
            fingerprints=fingerprints_of(scans),
            classes=study.classes,
            recipe=final.recipe,
            backbone_digest=final.weights,
            backbone_roster=backbone_roster(study.recipe.encoder.backbone),
            norms=norms,
        )
        advance()
    return model
