"""`petvit update`."""

from pathlib import Path

import numpy as np

from petvit.cohorts.reading import read_cohort
from petvit.cohorts.rows import Table
from petvit.errors import PetvitError, listing
from petvit.model.model import Model
from petvit.model.saving import load_model, save_model
from petvit.model.updating import require_elm, updated
from petvit.recipe import Settings
from petvit.report.pages import write_report
from petvit.storage.files import write_text
from petvit.workflows.applying import extractor_of, matched, prepare_for
from petvit.workflows.derivatives import write_derivatives
from petvit.workflows.explaining import norms_of
from petvit.workflows.measuring import measure
from petvit.workflows.results import UpdateResult
from petvit.workflows.summaries import notes_on
from petvit.workflows.workspace import workspace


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
    entries, extractor = matched(given, old), extractor_of(old, settings, device)
    with workspace(output, "update", jobs=jobs, progress=progress, cache=cache) as space:
        prepared = prepare_for(old, entries, space)
        passed = [scan for scan in prepared if scan.ok]
        if not passed:
            reasons = [f"{scan.entry.name}: {scan.reason}" for scan in prepared]
            raise PetvitError(listing("no scan passed its checks", reasons))
        measured = measure(passed, extractor, space)
        fingerprints = np.array([scan.fingerprint for scan in passed])
        norms = norms_of(passed, measured, old.classes, old.recipe, space)
        new = updated(old, [scan.entry for scan in passed], measured, fingerprints, norms)
        save_model(new, space.folder / "model")
        new = load_model(space.folder)
        tables = write_derivatives(prepared, new.recipe.preprocess, space)
        result = UpdateResult(
            space.folder, *tables, new.simulated, notes_on(prepared), new, len(passed)
        )
        write_text(space.folder / "recipe.toml", new.recipe.to_toml())
        write_report(
            result.report, "update", **vars(result) | {"scans": prepared, "recipe": new.recipe}
        )
    return result
