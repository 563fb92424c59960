"""`petvit update`."""

from dataclasses import replace
from pathlib import Path

from petvit.cohorts.marks import without_test_people
from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Table
from petvit.errors import PetvitError
from petvit.model.model import Model
from petvit.model.saving import load_model, save_model
from petvit.model.updating import require_elm, updated
from petvit.recipe import Settings
from petvit.workflows.applying import encoder_of, matched, screened
from petvit.workflows.derivatives import write_derivatives
from petvit.workflows.explaining import norms_of
from petvit.workflows.measuring import measure
from petvit.workflows.pools import Scheduler
from petvit.workflows.preparation import Preparation
from petvit.workflows.prepared import Prepared, entries_of, fingerprints_of, passed
from petvit.workflows.results import UpdateResult
from petvit.workflows.summaries import notes_on, write_summary
from petvit.workflows.workspace import Workspace


def update(
    model: str | Path | Model,
    cohort: Table,
    output: str | Path,
    *,
    tracer: str | None = None,
    orientation: str | None = None,
    settings: Settings = (),
    jobs: int | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    scheduler: Scheduler = None,
    progress: bool = True,
) -> UpdateResult:
    """Add labelled scans to an ELM model, as a new model in `output/model`.

    The old scans are not needed, and the old model is left as it is.
    """
    old = model if isinstance(model, Model) else load_model(model)
    if old.folder == Path(output).expanduser().resolve() / "model":
        raise PetvitError(f"the output would overwrite the model {old.folder}; give another folder")
    require_elm(old)
    given = read_cohort(
        cohort, tracer, labelled=True, fallback_tracer=old.tracer, orientation=orientation
    )
    given, notes = without_test_people(given)
    entries, encoder = matched(given, old), encoder_of(old, settings, device)
    space = Workspace(output, "update", jobs, progress, cache, scheduler, cohort)

    def work(prepared: list[Prepared]) -> UpdateResult:
        prepared = screened(prepared, old, space)
        scans = passed(prepared)
        measured = measure(scans, encoder, space)
        norms = norms_of(scans, measured, old.classes, old.recipe, space)
        new = updated(old, entries_of(scans), measured, fingerprints_of(scans), norms)
        recipe = save_model(new, space.draft)
        tables = write_derivatives(prepared, recipe.preprocess, space)
        result = UpdateResult(
            space.folder, *tables, new.simulated, notes_on(prepared) + notes, new, len(scans)
        )
        return write_summary(result, "update", prepared, recipe, space)

    sources = old.digest, notes, encoder.extractor.identity
    result = Preparation(entries, old.recipe.preprocess, space).then(work, *sources)
    return replace(result, model=load_model(space.folder))
