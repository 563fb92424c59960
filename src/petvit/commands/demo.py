"""`petvit demo`."""

from pathlib import Path

from petvit.cohorts.reading import read_cohort
from petvit.commands.run import run_study
from petvit.commands.simulate import simulate
from petvit.execution.pools import Scheduler
from petvit.execution.workspace import Workspace
from petvit.outputs.results import RunResult
from petvit.recipe import Recipe, Settings, load_recipe
from petvit.study.design import plan_study
from petvit.study.networks import InitialEncoder
from petvit.tracers import tracer_named
from petvit.training.loop import train
from petvit.training.process_group import join_process_group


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
    initial = InitialEncoder.of(
        recipe, tracer_named(tracer), join_process_group(device, train), device
    )
    workspace = Workspace(output, "demo", jobs, progress, cache, scheduler)
    with workspace.claimed():
        made = simulate(
            workspace.folder / "simulated",
            tracer=tracer,
            people=people,
            jobs=jobs,
            progress=progress,
        )
    study = plan_study(read_cohort(made.cohort, labelled=True), recipe)
    return run_study(study, initial, workspace, export=False)
