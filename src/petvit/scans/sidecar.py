"""What BIDS records about an image, in its sidecars and its name."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from petvit.errors import ScanError
from petvit.scans.formats import stem
from petvit.scans.labels import TracerLabel
from petvit.scans.recording import MODALITIES, Recording
from petvit.scans.sidecar_times import sidecar_times
from petvit.storage.files import is_settled, stamp

FIELDS = (
    "TracerName",
    "FrameTimesStart",
    "FrameDuration",
    "InjectionStart",
    "ImageDecayCorrected",
    "AttenuationCorrection",
    "Modality",
)
# Fields that stay out of a scan's digest, since changing that would orphan users' checkpoints.
FURTHER_FIELDS = (
    "FrameReferenceTime",
    "ScanStart",
    "Radiopharmaceutical",
    "TracerRadionuclide",
)
_SUFFIXES = {"T1w": "MR", "T2w": "MR", "FLAIR": "MR", "ct": "CT"}


def read_sidecar(path: Path, names: tuple[str, ...] = FIELDS) -> dict[str, Any]:
    """An image's BIDS fields. Sidecars override its name, and nearer ones the farther."""
    entities, suffix = name_parts(path.name)
    fields: dict[str, Any] = {}
    if suffix in _SUFFIXES and entities:
        fields["Modality"] = _SUFFIXES[suffix]
    if "trc" in entities:
        fields["TracerName"] = entities["trc"]
    if re.match(r"nac(stat|dyn)", entities.get("rec", "")):
        fields["AttenuationCorrection"] = "none"
    for file in [*_inherited(path), path.with_name(stem(path) + ".json")]:
        if file.is_file():
            try:
                fields |= json.loads(file.read_bytes()).items()
            except (ValueError, AttributeError) as error:
                raise ScanError(f"its sidecar is not a valid JSON object ({error})") from error
    return {name: fields[name] for name in names if fields.get(name) not in (None, "n/a", "")}


def with_sidecar(recording: Recording, path: Path) -> Recording:
    """The recording, with what the image's sidecar says in place of what its header does."""
    fields = read_sidecar(path, (*FIELDS, *FURTHER_FIELDS))
    nuclide = str(fields.get("TracerRadionuclide", ""))
    label = TracerLabel.read([str(fields.get("TracerName", ""))], nuclide)
    if not label.tracer and "Radiopharmaceutical" in fields:  # as dcm2niix copies it from DICOM
        label = TracerLabel.read([str(fields["Radiopharmaceutical"])], nuclide)
    corrected = recording.attenuation_corrected
    if "AttenuationCorrection" in fields:
        corrected = not is_uncorrected(fields)
    return replace(
        recording,
        times=sidecar_times(fields, recording.shape[3]) or recording.times,
        label=label if label.tracer or recording.label == TracerLabel() else recording.label,
        modality=MODALITIES.get(str(fields.get("Modality")), recording.modality),
        attenuation_corrected=corrected,
    )


def is_uncorrected(fields: dict[str, Any]) -> bool:
    """Whether a sidecar's fields say that there was no attenuation correction."""
    correction = str(fields.get("AttenuationCorrection", "")).casefold()
    return bool(re.match(r"(no|none|nac|false|uncorrected|not (applied|corrected))\b", correction))


def _inherited(path: Path) -> list[Path]:
    """Inside a BIDS dataset, the sidecars whose entities the image has too, farthest first."""
    entities, suffix = name_parts(path.name)
    folders = list(path.parents)[:4] if "sub" in entities else []
    roots = [at for at, f in enumerate(folders) if (f / "dataset_description.json").is_file()]
    return [
        file
        for folder in (folders[roots[0] :: -1] if roots else [])
        for file in _sidecars_in(folder)
        if (parts := name_parts(file.name))[1] == suffix and parts[0].items() <= entities.items()
    ]


def _sidecars_in(folder: Path) -> list[Path]:
    """A folder's JSON files. The list is cached, since every scan needs that of the root."""
    state = stamp(folder)
    return _listed(folder, *state) if is_settled(state) else _listed.__wrapped__(folder)


@lru_cache(16)
def _listed(folder: Path, *_stamp: int) -> list[Path]:
    return sorted(folder.glob("*.json"), key=lambda file: file.name.count("_"))


def name_parts(name: str) -> tuple[dict[str, str], str]:
    """A BIDS name's entities and suffix."""
    base = name.partition(".")[0]
    return dict(re.findall(r"(?:^|_)([a-z]+)-([A-Za-z0-9+]+)", base)), base.rpartition("_")[2]
