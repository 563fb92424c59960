"""The model that a study saves."""

import numpy as np

from petvit.estimators.decision_functions import FittedELM
from petvit.estimators.fitting import Classifier, by_part, scanners_of
from petvit.estimators.scanners import without_offsets
from petvit.explanation.baseline import baseline_shift
from petvit.model.map_settings import MapSettings
from petvit.model.model import Model
from petvit.model.normative import NormativeReference
from petvit.model.outliers import OutlierCheck
from petvit.model.subjects import TrainingSubjects, backbone_subjects
from petvit.stages.preprocessed import entries_of, fingerprints_of
from petvit.study.networks import FoldNetworks


def fit_final_model(
    networks: FoldNetworks, normative: NormativeReference, limits: np.ndarray
) -> Model:
    """Fit the primary classifier on everyone but the test people of a single split.

    `normative` is the normative reference of those same scans, and `limits` are the ends of the
    colour scales of its maps.
    """
    study, split = networks.study, networks.split
    final, train = networks.extract(split.count), split.train(split.count)
    scans = [networks.scans[row] for row in np.flatnonzero(train)]
    features = final.features if train.all() else final.features.take(train)
    y, groups = networks.y[train], split.groups[train]
    with networks.workspace.stage("Final model", 0 if networks.is_small else 1) as advance:
        [classifier] = study.fitter([study.recipe.classifier.primary])(features, y, groups)
        advance()
    statistics = None
    if isinstance(classifier, Classifier) and isinstance(classifier.decision_function, FittedELM):
        inputs = without_offsets(classifier.project(features), y, scanners_of(features, y, groups))
        statistics = classifier.decision_function.statistics(*by_part(inputs, y))
    shift = baseline_shift(classifier, features, networks.labels[train], study.severity[0])
    pretrained_on = backbone_subjects(study.recipe.encoder.backbone)
    return Model(
        recipe=final.recipe,
        tracer=study.tracer,
        classes=study.classes,
        simulated=any(scan.entry.simulated for scan in scans),
        backbone_digest=final.weights,
        classifier=classifier,
        statistics=statistics,
        subjects=TrainingSubjects.of(entries_of(scans), fingerprints_of(scans), like=pretrained_on),
        backbone_subjects=pretrained_on,
        people=len(set(groups)),
        sizes=classifier.class_sizes,
        normative=normative,
        map_settings=MapSettings(shift, limits),
        outlier_check=OutlierCheck.fit(features, networks.labels[train], groups, study.severity[0]),
    )
