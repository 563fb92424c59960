"""`petvit simulate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from petvit.brain.grid import Grid
from petvit.errors import PetvitError
from petvit.execution.parallel import Died, each
from petvit.execution.repeating import LastRun
from petvit.execution.workspace import Workspace
from petvit.simulation.heads import invent_head
from petvit.simulation.scanner import acquire
from petvit.simulation.uptake import paint
from petvit.storage.files import write_bytes
from petvit.storage.images import nifti_gz
from petvit.storage.tables import write_table
from petvit.tracers import TRACERS, tracer_named

MAX_SCANS = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class SimulateResult:
    cohort: Path
    truth: pd.DataFrame

    def __repr__(self) -> str:
        people = self.truth["subject"].nunique()
        return f"Simulated {len(self.truth)} scans of {people} people.\nCohort: {self.cohort}"


def simulate(
    output: str | Path,
    *,
    tracer: str = "fdg",
    people: int = 40,
    sessions: int = 1,
    effect: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
    progress: bool = True,
) -> SimulateResult:
    """Make native-space scans of invented people, half CN and half AD, and their `cohort.tsv`.

    Args:
        output: The folder for the results. Earlier results in it are replaced.
        tracer: The tracer to simulate.
        people: How many people to simulate.
        sessions: How many scans each person gets.
        effect: The mean difference between the classes: the share of temporoparietal and posterior
            cingulate uptake lost for FDG (0.11), or of cortical uptake gained for amyloid (0.6).
        seed: The same seed gives the same people and scans.
        jobs: How many cores to use; by default, all.
        progress: Whether to show progress bars.
    """
    tracer = tracer_named(tracer)
    usual = TRACERS[tracer].family.simulation
    effect, most = usual.effect if effect is None else effect, usual.max_effect
    if min(people, sessions) < 1 or people * sessions > MAX_SCANS:
        raise PetvitError(
            f"{people} people with {sessions} sessions: give from 1 to {MAX_SCANS:,} scans"
        )
    if not 0 <= effect <= most:
        raise PetvitError(f"effect is {effect}; for {tracer} give a share from 0 to {most}")
    if seed < 0:
        raise PetvitError(f"seed is {seed}; give 0 or more")
    workspace = Workspace(output, "simulate", jobs, progress)
    severities = [
        (usual.control_severity + effect * (number % 2), usual.severity_sd)
        for number in range(people)
    ]
    with workspace.claimed():
        last = LastRun(workspace, tracer, people, sessions, effect, seed)
        if result := last.unchanged_result():
            return result
        with workspace.writing():
            result = _simulate(tracer, severities, sessions, seed, workspace)
        return last.record(result)


def _simulate(
    tracer: str,
    severities: list[tuple[float, float]],
    sessions: int,
    seed: int,
    workspace: Workspace,
) -> SimulateResult:
    """Write the scans and tables. `severities` has the mean and SD of each person's severity."""
    people = len(severities)
    calls = [
        (n, (workspace.staging.root, tracer, n, sessions, s, seed))
        for n, s in enumerate(severities)
    ]
    made = {}
    with (
        workspace.processes(people, 0.3 * people * sessions) as pool,
        workspace.stage("Simulating", people) as advance,
    ):
        for number, outcome in each(_person, calls, pool, workspace.say):
            if isinstance(outcome, Died):
                raise PetvitError(f"cannot simulate person {number + 1}: {outcome.reason}")
            made[number] = outcome
            advance()
    truth = pd.DataFrame([row for number in range(people) for row in made[number]])
    cohort = truth[["subject", "session", "pet", "label"]].assign(tracer=tracer, simulated=True)
    write_table(workspace.staging / "truth.tsv", truth)
    write_table(workspace.staging / "cohort.tsv", cohort)
    return SimulateResult(workspace.folder / "cohort.tsv", truth)


def _person(
    folder: Path,
    tracer: str,
    number: int,
    sessions: int,
    severities: tuple[float, float],
    seed: int,
) -> list[dict[str, Any]]:
    rng = np.random.default_rng([seed, number])
    head, severity, subject = invent_head(rng), rng.normal(*severities), f"sub-{number + 1:03d}"
    rows = []
    for session in range(1, sessions + 1):
        taken = acquire(head, paint(head, tracer, severity, rng), rng)
        posed = Grid(head.grid.shape, taken.pose @ head.grid.affine)
        pet, tissues = (f"scans/{subject}_ses-{session}_{kind}.nii.gz" for kind in ("pet", "dseg"))
        for name, grid, voxels in (
            (pet, taken.scan.grid, taken.scan.voxels.round().clip(max=2**15 - 1).astype(np.int16)),
            (tissues, posed, head.tissue),
        ):
            image = grid.image(voxels, "scanner")
            image.header["descrip"] = b"simulated by petvit"
            write_bytes(folder / name, nifti_gz(image))
        rows.append(
            {
                "subject": subject,
                "session": str(session),
                "pet": pet,
                "tissues": tissues,
                "label": ("CN", "AD")[number % 2],
                "severity": severity,
                "fwhm_mm": taken.fwhm_mm,
                "noise": taken.noise,
            }
        )
    return rows
