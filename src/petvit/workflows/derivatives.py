"""Write what preprocessing made: BIDS-named images, `scans.tsv` and `regional_means.tsv`."""

import re
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from petvit.brain.atlas import aal2
from petvit.brain.grid import SPACE
from petvit.cohorts.cohort import Cohort
from petvit.errors import PetvitError
from petvit.preprocessing.intensity import reference_region
from petvit.recipe import Preprocess
from petvit.storage.cache import key_of
from petvit.storage.files import write_bytes, write_json
from petvit.storage.tables import write_table
from petvit.workflows.preparation import Prepared
from petvit.workflows.workspace import Workspace


def identities(cohort: Cohort) -> pd.DataFrame:
    """The first two columns of every table with a row per scan."""
    return pd.DataFrame([(e.subject, e.session) for e in cohort], columns=["subject", "session"])


def protect_inputs(cohort: Cohort, space: Workspace) -> None:
    for entry in cohort:
        if (
            isinstance(entry.pet, Path)
            and space.folder / "derivatives" in entry.pet.resolve().parents
        ):
            raise PetvitError(
                f"the output could overwrite the input {entry.pet}; give another folder"
            )


def write_derivatives(
    scans: list[Prepared], settings: Preprocess, space: Workspace
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the table of scans and that of regional means."""
    cohort = [scan.entry for scan in scans]
    rows = []
    for scan, prefix in zip(scans, _prefixes(cohort), strict=True):
        stem = f"{prefix}_trc-{scan.entry.tracer}"
        image = f"{stem}_space-{SPACE}_res-2_desc-suvr_pet.nii.gz"
        transform = f"{stem}_from-pet_to-{SPACE}_mode-image_xfm.nii.gz"
        paths = [
            space.folder / name for name in (image, transform, image.replace(".nii.gz", ".json"))
        ]
        if scan.ok:
            for path, content in zip(paths, scan.files(space.cache), strict=False):
                write_bytes(path, content)
            write_json(paths[-1], _sidecar(scan, settings))
        else:
            image = transform = ""
            for path in paths:  # from an earlier run, when this name stood for another scan
                path.unlink(missing_ok=True)
        status = "ok" if scan.ok else "failed"
        row = {"status": status, "reason": scan.reason, "image": image, "transform": transform}
        rows.append(row | {"tracer": scan.entry.tracer} | scan.figures)
    write_json(
        space.folder / "derivatives" / "dataset_description.json",
        {
            "Name": "petvit",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "petvit", "Version": version("petvit")}],
        },
    )
    passed = [scan for scan in scans if scan.ok]
    means = pd.DataFrame([scan.regional for scan in passed], columns=aal2().names)
    tables = (
        identities(cohort).join(pd.DataFrame(rows)),
        identities([s.entry for s in passed]).join(means),
    )
    write_table(space.folder / "scans.tsv", tables[0])
    write_table(space.folder / "regional_means.tsv", tables[1])
    return tables


def _sidecar(scan: Prepared, settings: Preprocess) -> dict[str, object]:
    return {
        "TracerName": scan.entry.tracer,
        "Units": "1",
        "Space": SPACE,
        "Resolution": "2 mm, on SPM's 91x109x91 grid",
        "SkullStripped": True,
        "ReferenceRegion": reference_region(scan.entry.tracer)[0],
        "SmoothingFWHM": max(settings.smoothing_mm, scan.entry.smoothed_mm),
        "Simulated": scan.entry.simulated,
    }


def _prefixes(cohort: Cohort) -> list[str]:
    subjects = _labels((entry.subject for entry in cohort), "sub")
    sessions = _labels((entry.session for entry in cohort), "ses")
    prefixes = []
    for entry in cohort:
        parts = [subjects[entry.subject], *[sessions[entry.session]] * bool(entry.session)]
        prefixes.append("/".join(["derivatives", *parts, "pet", "_".join(parts)]))
    return prefixes


def _labels(names: Iterable[str], entity: str) -> dict[str, str]:
    """BIDS allows only letters and digits. Names that this would merge get a hash appended."""
    plain = {name: re.sub(rf"^{entity}-|[^A-Za-z0-9]", "", name)[:48] for name in names}
    uses = Counter(label.casefold() for label in plain.values())
    return {
        name: f"{entity}-{label}"
        + ("" if label and uses[label.casefold()] == 1 else key_of(name)[:8])
        for name, label in plain.items()
    }
