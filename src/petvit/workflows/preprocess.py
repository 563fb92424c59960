"""`petvit preprocess`."""

from pathlib import Path

from petvit.cohorts.reading import Scans, read_cohort, single_tracer
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.report.pages import write_report
from petvit.storage.files import write_text
from petvit.workflows.derivatives import protect_inputs, write_derivatives
from petvit.workflows.measuring import export_features, extractor_for, measure
from petvit.workflows.preparation import cache_keys, prepare
from petvit.workflows.results import PreprocessResult
from petvit.workflows.workspace import workspace


def preprocess(
    scans: Scans,
    output: str | Path,
    *,
    tracer: str | None = None,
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
    With `features`, the network's features are exported too.
    """
    recipe = load_recipe(recipe, settings)
    cohort = read_cohort(scans, tracer)
    extractor = extractor_for(recipe, single_tracer(cohort), device) if features else None
    with workspace(output, "preprocess", jobs=jobs, progress=progress, cache=cache) as space:
        protect_inputs(cohort, space)
        prepared = prepare(cohort, cache_keys(cohort, recipe.preprocess), recipe.preprocess, space)
        passed = [scan for scan in prepared if scan.ok]
        export_features(passed, measure(passed, extractor, space) if extractor else None, space)
        tables = write_derivatives(prepared, recipe.preprocess, space)
        result = PreprocessResult(space.folder, *tables, any(entry.simulated for entry in cohort))
        write_text(space.folder / "recipe.toml", recipe.to_toml())
        write_report(
            result.report, "preprocess", scans=prepared, recipe=recipe, simulated=result.simulated
        )
    return result
