"""`petvit preprocess`."""

from pathlib import Path

from petvit.cohorts.reading import read_cohort, single_tracer
from petvit.cohorts.routes import unused_images, with_images
from petvit.cohorts.rows import Images, Scans
from petvit.errors import PetvitError
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.report.pages import write_report
from petvit.storage.files import write_text
from petvit.workflows.derivatives import protect_inputs, write_derivatives
from petvit.workflows.measuring import export_features, extractor_for, measure
from petvit.workflows.preparation import cache_keys, prepare
from petvit.workflows.results import PreprocessResult
from petvit.workflows.summaries import notes_on
from petvit.workflows.workspace import workspace


def preprocess(
    scans: Scans,
    output: str | Path,
    *,
    tracer: str | None = None,
    t1: Images | None = None,
    ct: Images | None = None,
    orientation: str | None = None,
    recipe: str | Path | Recipe = "default",
    settings: Settings = (),
    features: bool = False,
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    progress: bool = True,
) -> PreprocessResult:
    """Bring scans to MNI space, check each fit, and write images and regional values.

    `scans` is a cohort table (a path or a DataFrame), or one or more paths or nibabel images.
    Bare scans may each have a `t1` or a `ct`. With `features`, the network's are exported too.
    """
    recipe = load_recipe(recipe, settings)
    if t1 is not None and "t1" not in recipe.preprocess.needs(False):
        recipe = recipe.changed({"preprocess.segment": True})
    given = read_cohort(scans, tracer, t1=t1, ct=ct, orientation=orientation)
    cohort = with_images(given, recipe.preprocess)
    keys = cache_keys(cohort, recipe.preprocess)
    if features and (recipe.votes or not recipe.encoder.pretrained):
        raise PetvitError("--features needs a pretrained network that is not to be fine-tuned")
    extractor = extractor_for(recipe, single_tracer(cohort), device) if features else None
    with workspace(output, "preprocess", jobs=jobs, progress=progress, cache=cache) as space:
        protect_inputs(cohort, space)
        prepared = prepare(cohort, keys, recipe.preprocess, space)
        passed = [scan for scan in prepared if scan.ok]
        export_features(passed, measure(passed, extractor, space) if extractor else None, space)
        tables = write_derivatives(prepared, recipe.preprocess, space)
        notes = notes_on(prepared) + unused_images(given, recipe.preprocess)
        simulated = any(entry.simulated for entry in cohort)
        result = PreprocessResult(space.folder, *tables, simulated, notes)
        write_text(space.folder / "recipe.toml", recipe.to_toml())
        write_report(
            result.report,
            "preprocess",
            scans=prepared,
            recipe=recipe,
            simulated=simulated,
            notes=notes,
        )
    return result
