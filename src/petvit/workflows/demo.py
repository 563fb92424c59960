"""`petvit demo`."""

from pathlib import Path

from petvit.cohorts.reading import read_cohort
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.scans.tracers import tracer_named
from petvit.training.loop import train
from petvit.training.team import join
from petvit.workflows.folding import Start
from petvit.workflows.pools import Scheduler
from petvit.workflows.results import RunResult
from petvit.workflows.run import run_study
from petvit.workflows.simulate import simulate
from petvit.workflows.study import plan_study
from petvit.workflows.workspace import Workspace


def demo(
    output: str | Path = "petvit-demo",
    *,
    tracer: str = "fdg",
    people: int = 60,
    recipe: str | Path | Recipe = "default",
    settings: Settings = (),
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    scheduler: Scheduler = None,
    progress: bool = True,
) -> RunResult:
    """Simulate a cohort in `output/simulated`, and run the real pipeline on it."""
    recipe = load_recipe(recipe, settings)
    start = Start.of(recipe, tracer_named(tracer), join(device, train), device)
    space = Workspace(output, "demo", jobs, progress, cache, scheduler)
    with space.claimed():
        made = simulate(
            space.folder / "simulated", tracer=tracer, people=people, jobs=jobs, progress=progress
        )
    study = plan_study(read_cohort(made.cohort, labelled=True), recipe)
    return run_study(study, start, space, export=False)
