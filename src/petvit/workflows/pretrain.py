"""`petvit pretrain`."""

from pathlib import Path

import numpy as np

from petvit.cohorts.marks import without_test_people
from petvit.cohorts.reading import read_cohort, single_tracer
from petvit.cohorts.routes import unused_images, with_images
from petvit.cohorts.rows import Scans
from petvit.errors import PetvitError
from petvit.model.roster import Roster, backbone_roster, copy_backbone
from petvit.recipe import Recipe, Settings, load_recipe, parse_settings
from petvit.training.loop import train
from petvit.training.team import join
from petvit.workflows.derivatives import write_derivatives
from petvit.workflows.networks import Trainers, starting_weights
from petvit.workflows.pools import Scheduler
from petvit.workflows.preparation import Preparation
from petvit.workflows.prepared import Prepared, entries_of, fingerprints_of, passed
from petvit.workflows.results import PretrainResult
from petvit.workflows.summaries import notes_on, training_notes, write_history, write_summary
from petvit.workflows.workspace import Workspace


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
    scheduler: Scheduler = None,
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
    given, notes = without_test_people(read_cohort(scans, tracer, orientation=orientation))
    cohort, weights = (
        with_images(given, recipe.preprocess),
        starting_weights(recipe, single_tracer(given)),
    )
    earlier = backbone_roster(recipe.encoder.backbone)
    notes += unused_images(given, recipe.preprocess) + training_notes(recipe)
    space = Workspace(output, "pretrain", jobs, progress, cache, scheduler, scans)
    folder = space.folder / "backbone"
    if Path(recipe.encoder.backbone) == folder:
        raise PetvitError(f"the output would overwrite the backbone {folder}; give another folder")

    def work(prepared: list[Prepared]) -> PretrainResult:
        seen = passed(prepared)
        trainers = Trainers(recipe, weights, seen, space, team)
        trained = trainers.train("all scans", np.ones(len(seen), bool))
        roster = Roster.of(entries_of(seen), fingerprints_of(seen), earlier).joined(earlier)
        copy_backbone(trained.folder, roster, space.draft / "backbone")
        tables = write_derivatives(prepared, recipe.preprocess, space)
        history = write_history(space, {"all scans": trained.history})
        common = space.folder, *tables, any(e.simulated for e in cohort), notes_on(prepared) + notes
        result = PretrainResult(*common, folder, roster.people, history)
        return write_summary(result, "pretrain", prepared, recipe, space)

    sources = recipe.model_dump(), weights, notes, earlier and vars(earlier)
    return Preparation(cohort, recipe.preprocess, space).then(work, *sources)
