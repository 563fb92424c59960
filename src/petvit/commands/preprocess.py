"""`petvit preprocess`."""

from pathlib import Path

from petvit.cohorts.reading import read_cohort, single_tracer
from petvit.cohorts.routes import unused_images, with_images
from petvit.cohorts.rows import Images, Scans
from petvit.errors import PetvitError
from petvit.execution.pools import Scheduler
from petvit.execution.repeating import LastRun
from petvit.execution.workspace import Workspace
from petvit.outputs.derivatives import write_derivatives
from petvit.outputs.results import PreprocessResult
from petvit.outputs.summaries import write_summary
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.stages.extract import Encoder, export_features, extract_features
from petvit.stages.preprocess import Preprocessing
from petvit.stages.preprocessed import PreprocessedScan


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
    scheduler: Scheduler = None,
    progress: bool = True,
) -> PreprocessResult:
    """Bring scans to MNI space, check each registration, and write images and regional values.

    Args:
        scans: A cohort table (a path or a DataFrame), or one or more paths or nibabel images.
        output: The folder for the results. Earlier results in it are replaced.
        tracer: The tracer of scans whose table and header do not name one.
        t1: A T1 MRI for each bare scan.
        ct: A CT for each bare scan.
        orientation: The sides of images whose files do not state them, such as `LAS`.
        recipe: A shipped recipe's name, a TOML file, or a loaded recipe.
        settings: Changes to the recipe, such as `{"slices.stride": 4}`.
        features: Whether to export the network's features as `features.npz`.
        jobs: How many cores to use; by default, all.
        device: Where networks run: `auto`, `cpu`, `cuda` or `cuda:N`.
        cache: A cache folder to share between commands; by default, one inside `output`.
        scheduler: A Dask scheduler's address or a client, to spread the scans over a cluster.
        progress: Whether to show progress bars.
    """
    recipe = load_recipe(recipe, settings)
    if t1 is not None and "t1" not in recipe.preprocess.needs(False):
        recipe = recipe.changed({"preprocess.segment": True})
    if features and (recipe.votes or not recipe.encoder.pretrained):
        raise PetvitError("--features needs a pretrained network that is not to be fine-tuned")
    given = read_cohort(scans, tracer, t1=t1, ct=ct, orientation=orientation)
    cohort, unused = with_images(given, recipe.preprocess), unused_images(given, recipe.preprocess)
    workspace = Workspace(output, "preprocess", jobs, progress, cache, scheduler, scans)
    encoder = Encoder.of(recipe, single_tracer(cohort), device) if features else None
    preprocessing = Preprocessing(cohort, recipe.preprocess, workspace)
    with workspace.claimed():
        network = encoder.extractor.identity if encoder else None
        last = LastRun(workspace, preprocessing.compute(), recipe.model_dump(), unused, network)
        if result := last.unchanged_result():
            return result
        with workspace.writing():
            result = _write(preprocessing.scans(), recipe, encoder, unused, workspace)
        return last.record(result)


def _write(
    scans: list[PreprocessedScan],
    recipe: Recipe,
    encoder: Encoder | None,
    notes: list[str],
    workspace: Workspace,
) -> PreprocessResult:
    passed = [scan for scan in scans if scan.ok]
    features = extract_features(passed, encoder, workspace) if encoder else None
    export_features(passed, features, workspace)
    result = write_derivatives(scans, recipe.preprocess, workspace, notes)
    return write_summary(result, "preprocess", scans, recipe, workspace)
