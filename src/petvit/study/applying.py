"""What `predict` and `update` share: new scans under a model's own recipe."""

from dataclasses import replace

from petvit.cohorts.cohort import Cohort, included
from petvit.cohorts.labels import label_key
from petvit.cohorts.routes import with_images
from petvit.errors import PetvitError, listing
from petvit.execution.workspace import Workspace
from petvit.model.model import Model
from petvit.recipe import Settings, load_recipe, parse_settings
from petvit.stages.extract import Encoder, image_features
from petvit.stages.preprocessed import PreprocessedScan
from petvit.study.design import merge_abnormal


def without_outliers(
    scans: list[PreprocessedScan], model: Model, workspace: Workspace
) -> list[PreprocessedScan]:
    """Return the `scans`, in which one that the `model` cannot judge has failed with the reason."""
    rows = [row for row, scan in enumerate(scans) if scan.ok]
    reasons = {}
    if model.outlier_check:
        features = image_features([scans[row] for row in rows], model.recipe.preprocess, workspace)
        for at, row in enumerate(rows):
            reasons[row] = model.outlier_check.reason(features.take([at]))
    elif model.normative:
        for row in rows:
            reasons[row] = model.normative.mismatch(scans[row].volume(workspace.cache))
    return [replace(scan, reason=reasons.get(row, scan.reason)) for row, scan in enumerate(scans)]


def matched(cohort: Cohort, model: Model) -> Cohort:
    """Check that a `cohort` has the `model`'s tracer, classes and the images that it needs.

    Returns the cohort with the model's spelling of each label.
    """
    cohort = merge_abnormal(cohort, model.recipe.evaluate)
    spellings = {label_key(name): name for name in ("", *model.classes)}
    problems = []
    for entry in included(cohort):
        if entry.tracer != model.tracer:
            problems.append(
                f"{entry.name}: the tracer is {entry.tracer}, but the model's is {model.tracer}"
            )
        if label_key(entry.label) not in spellings:
            classes = ", ".join(model.classes)
            problems.append(f"{entry.name}: the label {entry.label!r} is not one of {classes}")
    if problems:
        raise PetvitError(listing("these scans do not match the model", problems))
    cohort = [replace(e, label=spellings.get(label_key(e.label), e.label)) for e in cohort]
    return with_images(cohort, model.recipe.preprocess, fixed=True)


def encoder_of(model: Model, settings: Settings, device: str) -> Encoder:
    """Load the `model`'s network on a `device`. `settings` may name a copy of its weights."""
    changes = parse_settings(settings)
    if others := sorted(set(changes) - {"encoder.backbone"}):
        raise PetvitError(
            f"the model's own recipe is followed, so {', '.join(others)} cannot be set"
        )
    recipe = load_recipe(model.recipe, changes)
    encoder = Encoder.of(recipe, model.tracer, device)
    if encoder.extractor.weights != model.backbone_digest:
        raise PetvitError(
            f"the weights of {recipe.encoder.backbone} are damaged, or not those that the model "
            "was trained with; give a folder that holds those with --set encoder.backbone=FOLDER"
        )
    return encoder
