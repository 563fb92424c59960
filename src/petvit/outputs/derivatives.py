"""Write what preprocessing made: BIDS-named images, `scans.tsv` and `regional_means.tsv`."""

import re
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version

import numpy as np
import pandas as pd

from petvit.brain.atlas import aal2
from petvit.brain.grid import SPACE
from petvit.cohorts.cohort import Cohort
from petvit.execution.workspace import Workspace
from petvit.features.regional import REGIONAL
from petvit.model.model import Model
from petvit.outputs.notes import notes_on
from petvit.outputs.results import PreprocessResult
from petvit.preprocessing.reference import reference_region
from petvit.preprocessing.smoothing import COMMON_MM
from petvit.recipe import Preprocess
from petvit.stages.preprocessed import FILES, PreprocessedScan, entries_of
from petvit.storage.cache import key_of
from petvit.storage.files import write_bytes, write_json
from petvit.storage.tables import write_table
from petvit.tracers import TRACERS


def prefixes_of(scans: list[PreprocessedScan], chosen: list[PreprocessedScan]) -> list[str]:
    """Return the start of the file names of the `chosen` scans, which are among all `scans`."""
    names = [(scan.entry.subject, scan.entry.session) for scan in scans]
    prefixes = dict(zip(names, _prefixes(entries_of(scans)), strict=True))
    return [prefixes[scan.entry.subject, scan.entry.session] for scan in chosen]


def identities(cohort: Cohort) -> pd.DataFrame:
    """The first two columns of every table with a row per scan."""
    return pd.DataFrame([(e.subject, e.session) for e in cohort], columns=["subject", "session"])


def write_derivatives(
    scans: list[PreprocessedScan],
    settings: Preprocess,
    workspace: Workspace,
    notes: list[str],
    model: Model | None = None,
) -> PreprocessResult:
    """Write each scan's images and the two tables, and return what every command's result holds.

    Args:
        scans: All the cohort's scans, those that failed included.
        settings: How they were preprocessed, for the sidecars.
        workspace: Where to write.
        notes: The command's own notes, which follow those on the scans.
        model: The model that is applied to them, if any. A simulated one marks the result so.
    """
    cohort = entries_of(scans)
    rows = []
    for scan, prefix in zip(scans, _prefixes(cohort), strict=True):
        kept = _write_scan(scan, prefix, settings, workspace) if scan.ok else {}
        for tracer in [scan.entry.tracer] if scan.entry.tracer else TRACERS:
            workspace.staging.retire(
                *file_names(prefix, tracer).values()
            )  # of another scan or recipe
        rows.append(
            {"status": "ok" if scan.ok else "failed", "reason": scan.reason}
            | {name: kept.get(name, "") for name in ("image", "transform")}
            | {"tracer": scan.entry.tracer}
            | scan.qc_metrics
            | (
                {"centiloid": np.nan, "no_centiloid": scan.no_centiloid}
                if scan.no_centiloid
                else {}
            )
        )
    write_json(
        workspace.staging / "derivatives/dataset_description.json",
        {
            "Name": "petvit",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "petvit", "Version": version("petvit")}],
        },
    )
    passed = [scan for scan in scans if scan.ok]
    means = pd.DataFrame(
        [scan.features([REGIONAL], settings, workspace.cache)[0] for scan in passed],
        columns=aal2().names,
    )
    result = PreprocessResult(
        folder=workspace.folder,
        scans=identities(cohort).join(pd.DataFrame(rows)),
        regional_means=identities(entries_of(passed)).join(means),
        simulated=any(entry.simulated for entry in cohort) or bool(model and model.simulated),
        notes=notes_on(scans) + notes,
    )
    write_table(workspace.staging / "scans.tsv", result.scans)
    write_table(workspace.staging / "regional_means.tsv", result.regional_means)
    return result


def _write_scan(
    scan: PreprocessedScan, prefix: str, settings: Preprocess, workspace: Workspace
) -> dict[str, str]:
    """Write a scan's images and sidecar, and return their names by kind."""
    known, sidecar = file_names(prefix, scan.entry.tracer), _sidecar(scan, settings)
    names = {kind: known[kind] for kind in (*scan.kinds, "sidecar")}
    if not workspace.staging.keeps(key_of(scan.key, sidecar), *names.values()):
        for kind, content in scan.files(workspace.cache).items():
            write_bytes(workspace.staging / names[kind], content)
        write_json(workspace.staging / names["sidecar"], sidecar)
    return names


def file_names(prefix: str, tracer: str) -> dict[str, str]:
    """Return the BIDS name of each kind of file that a scan with this `prefix` can have."""
    stem = f"{prefix}_trc-{tracer}"
    image = f"{stem}_space-{SPACE}_res-2"
    return {kind: f"{image}_label-{kind}_probseg.nii.gz" for kind in FILES[2:]} | {
        "image": f"{image}_desc-suvr_pet.nii.gz",
        **{kind: f"{image}_desc-{kind}_statmap.nii.gz" for kind in ("evidence", "attention", "z")},
        "heads": f"{stem}_space-{SPACE}_res-4_desc-heads_statmap.nii.gz",
        "sidecar": f"{image}_desc-suvr_pet.json",
        "transform": f"{stem}_from-pet_to-{SPACE}_mode-image_xfm.nii.gz",
    }


def _sidecar(scan: PreprocessedScan, settings: Preprocess) -> dict[str, object]:
    earlier_mm = 0 if settings.harmonises else scan.entry.smoothed_mm
    return {
        "TracerName": scan.entry.tracer,
        "Units": "1",
        "Space": SPACE,
        "Resolution": "2 mm, on SPM's 91x109x91 grid",
        "SkullStripped": True,
        "ReferenceRegion": reference_region(settings, scan.entry.tracer).name,
        "Route": "none" if scan.entry.in_mni else settings.route,
        "PartialVolumeCorrection": f"Müller-Gärtner, {settings.psf_mm:g} mm"
        if settings.pvc
        else "none",
        "HarmonisedFWHM": COMMON_MM if settings.harmonises else None,
        "SmoothingFWHM": max(settings.smoothing_mm, earlier_mm),
        "Simulated": scan.entry.simulated,
    }


def _prefixes(cohort: Cohort) -> list[str]:
    subjects = bids_labels((entry.subject for entry in cohort), "sub")
    sessions = bids_labels((entry.session for entry in cohort), "ses")
    prefixes = []
    for entry in cohort:
        parts = [subjects[entry.subject], *[sessions[entry.session]] * bool(entry.session)]
        prefixes.append("/".join(["derivatives", *parts, "pet", "_".join(parts)]))
    return prefixes


def bids_labels(names: Iterable[str], entity: str) -> dict[str, str]:
    """Return a BIDS label, such as `sub-01`, for each of the `names` of an `entity`.

    BIDS allows only letters and digits. Names that this would merge get a hash appended.
    """
    plain = {name: re.sub(rf"^{entity}-|[^A-Za-z0-9]", "", name)[:48] for name in names}
    uses = Counter(label.casefold() for label in plain.values())
    return {
        name: f"{entity}-{label}"
        + ("" if label and uses[label.casefold()] == 1 else key_of(name)[:8])
        for name, label in plain.items()
    }
