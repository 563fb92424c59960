"""`petvit pretrain`."""

import shutil
from pathlib import Path

import numpy as np

from petvit.cohorts.reading import read_cohort, single_tracer
from petvit.cohorts.routes import unused_images, with_images
from petvit.cohorts.rows import Scans
from petvit.encoding.backbone import FILES
from petvit.errors import PetvitError, listing
from petvit.model.roster import Roster, backbone_roster, save_roster
from petvit.recipe import Recipe, Settings, load_recipe, parse_settings
from petvit.report.pages import write_report
from petvit.storage.atomic import replacing
from petvit.storage.files import write_text
from petvit.training.loop import train
from petvit.training.team import join
from petvit.workflows.derivatives import protect_inputs, write_derivatives
from petvit.workflows.networks import Trainers, starting_weights
from petvit.workflows.preparation import cache_keys, prepare
from petvit.workflows.results import PretrainResult
from petvit.workflows.summaries import notes_on, training_notes, write_history
from petvit.workflows.workspace import workspace


def pretrain(
    scans: Scans,
    output: str | Path,
    *,
    tracer: str | None = None,
    orientation: str | None = None,
    recipe: str | Path | Recipe = "default",
    settings: Settings = (),
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    progress: bool = True,
) -> PretrainResult:
    """Adapt a backbone to unlabelled scans with DINO, and save it in `output/backbone`.

    It takes the recipe's preprocessing and slices. If the recipe has no DINO of its own, it trains
    for the 300 epochs of `dino-elm`.
    """
    team, recipe = join(device, train), load_recipe(recipe)
    changes = {"pretrain.epochs": recipe.pretrain.epochs or load_recipe("dino-elm").pretrain.epochs}
    recipe = load_recipe(recipe, changes | parse_settings(settings))
    if not recipe.pretrain.epochs:
        raise PetvitError("pretrain.epochs is 0; give 1 or more")
    recipe = recipe.changed(
        {"finetune.epochs": 0, "classifier.primary": "regional"} if recipe.votes else {}
    )
    given = read_cohort(scans, tracer, orientation=orientation)
    cohort, weights = (
        with_images(given, recipe.preprocess),
        starting_weights(recipe, single_tracer(given)),
    )
    keys, earlier = cache_keys(cohort, recipe.preprocess), backbone_roster(recipe.encoder.backbone)
    with workspace(
        output, "pretrain", jobs=jobs, progress=progress, cache=cache, after="preprocess"
    ) as space:
        folder = space.folder / "backbone"
        if Path(recipe.encoder.backbone) == folder:
            raise PetvitError(
                f"the output would overwrite the backbone {folder}; give another folder"
            )
        protect_inputs(cohort, space)
        prepared = prepare(cohort, keys, recipe.preprocess, space)
        passed = [scan for scan in prepared if scan.ok]
        if not passed:
            reasons = [f"{scan.entry.name}: {scan.reason}" for scan in prepared]
            raise PetvitError(listing("no scan passed its checks", reasons))
        trained = Trainers(recipe, weights, passed, space, team).train(
            "all scans", np.ones(len(passed), bool)
        )
        roster = Roster.of(
            [s.entry for s in passed], np.array([s.fingerprint for s in passed]), earlier
        ).joined(earlier)
        with replacing(folder) as new:
            new.mkdir()
            for name in FILES:
                shutil.copyfile(trained.folder / name, new / name)
            save_roster(roster, new)

        tables = write_derivatives(prepared, recipe.preprocess, space)
        notes = (
            notes_on(prepared) + unused_images(given, recipe.preprocess) + training_notes(recipe)
        )
        history = write_history(space.folder, {"all scans": trained.history})
        simulated = any(entry.simulated for entry in cohort)
        result = PretrainResult(
            space.folder, *tables, simulated, notes, folder, roster.people, history
        )
        write_text(space.folder / "recipe.toml", recipe.to_toml())
        write_report(
            result.report, "pretrain", **vars(result) | {"scans": prepared, "recipe": recipe}
        )
    return result
