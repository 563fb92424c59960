"""Preprocess a cohort's scans, in parallel and through the cache."""

import gzip
import json
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from threadpoolctl import threadpool_limits

from petvit.brain.grid import MNI
from petvit.cohorts.cohort import Cohort, Entry
from petvit.errors import PetvitError, ScanError, blaming
from petvit.preprocessing import pipeline
from petvit.preprocessing.reference import reference_region
from petvit.recipe import Preprocess
from petvit.report.pictures import fit_picture
from petvit.scans.identity import digest
from petvit.scans.reading import read_pet, read_scan
from petvit.storage.cache import Cache, key_of
from petvit.storage.files import nifti_gz
from petvit.workflows.parallel import each
from petvit.workflows.workspace import Workspace

FILES = ("image", "transform", "GM", "WM", "CSF")
_NOTHING: dict[str, Any] = {
    "figures": "{}",
    "picture": np.empty(0, np.uint8),
    "regional": [],
    "fingerprint": [],
}


@dataclass(frozen=True, eq=False)
class Prepared:
    """What is known of a scan after preprocessing. Its images stay in the cache, under `key`."""

    entry: Entry
    key: str
    reason: str  # why it failed; empty if it passed
    figures: dict[str, float | None]
    picture: bytes
    regional: np.ndarray
    fingerprint: np.ndarray

    @property
    def ok(self) -> bool:
        return not self.reason

    def files(self, cache: Cache) -> dict[str, bytes]:
        """Those of `FILES` that it has, as the contents of `.nii.gz` files."""
        arrays = cache.get(self.key)
        if arrays is None:
            raise PetvitError(
                f"the cache {cache.folder} changed during the run; repeat the command"
            )
        return {name: arrays[name].tobytes() for name in FILES if name in arrays}

    def volume(self, cache: Cache) -> np.ndarray:
        image = nib.Nifti1Image.from_bytes(gzip.decompress(self.files(cache)["image"]))
        return image.get_fdata(dtype=np.float32)


def cache_keys(cohort: Cohort, settings: Preprocess) -> list[str]:
    """Empty for an excluded scan."""
    shared = settings.model_dump()
    if settings.reference_mask:
        shared["reference"] = key_of(np.flatnonzero(reference_region(settings, "").mask).tolist())

    def key(e: Entry) -> str:
        images = [None if image is None else digest(image) for image in (e.pet, e.t1, e.ct)]
        facts = e.tracer, e.smoothed_mm, e.in_mni, e.orientation
        return key_of(pipeline.VERSION, images, facts, shared)

    return ["" if entry.excluded else key(entry) for entry in cohort]


def prepare(
    cohort: Cohort, keys: list[str], settings: Preprocess, space: Workspace
) -> list[Prepared]:
    """A result for every scan. One that fails gets a reason, and the rest go on."""
    entries = {key: entry for key, entry in zip(keys, cohort, strict=True) if key}
    found = {key: _summary(arrays) for key in entries if (arrays := space.cache.get(key))}
    missing = [key for key in entries if key not in found]
    with space.stage("Preprocessing", len(missing)) as advance:
        calls = [(entries[key], key, settings, space.cache) for key in missing]
        seconds = 4 if "t1" in settings.needs(False) else 1.5 if settings.route == "ct" else 0.6
        for key, summary in zip(missing, each(_compute, calls, space.jobs, seconds), strict=True):
            found[key] = summary
            advance()
    return [
        Prepared(
            entry, key, **found[key] if key else _summary(_NOTHING | {"reason": entry.excluded})
        )
        for entry, key in zip(cohort, keys, strict=True)
    ]


def is_readable(entry: Entry, settings: Preprocess) -> bool:
    try:
        return bool(read_pet(entry.pet, entry.tracer, entry.orientation, settings.window_minutes))
    except ScanError:
        return False


def _normalised(entry: Entry, settings: Preprocess) -> pipeline.Normalised:
    pet = read_pet(entry.pet, entry.tracer, entry.orientation, settings.window_minutes)
    t1 = ct = None
    if entry.t1 is not None:
        with blaming("T1"):
            t1 = read_scan(entry.t1, "MRI", entry.orientation)
    if entry.ct is not None:
        with blaming("CT"):
            ct = read_scan(entry.ct, "CT", entry.orientation, pet.frame_of_reference)
    return pipeline.normalise(
        pet, entry.tracer, settings, entry.smoothed_mm, entry.in_mni, t1=t1, ct=ct
    )


def _compute(entry: Entry, key: str, settings: Preprocess, cache: Cache) -> dict[str, Any]:
    try:
        with threadpool_limits(1, "blas"):  # idle BLAS threads would spin against torch's
            result = _normalised(entry, settings)
    except ScanError as error:
        # Not cached: renaming the file may mend it, and refusing it again is quick.
        return _summary(_NOTHING | {"reason": str(error)})
    arrays = _NOTHING | {
        "reason": result.fault or "",
        "figures": json.dumps(result.figures),
        "picture": _bytes(fit_picture(result.warped, result.anatomy)),
    }
    if result.uptake:
        images = {"image": MNI.image(result.uptake.volume), "transform": result.warp.to_itk()}
        for name, fractions in (result.tissue_maps or {}).items():
            images[name] = MNI.image(fractions)
            images[name].set_data_dtype(np.uint8)
        arrays |= {name: _bytes(nifti_gz(image)) for name, image in images.items()}
        arrays |= {"regional": result.uptake.regional, "fingerprint": result.fingerprint}
    cache.put(key, arrays)
    return _summary(arrays)


def _bytes(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def _summary(arrays: dict[str, Any]) -> dict[str, Any]:
    return {
        "reason": str(arrays["reason"]),
        "figures": json.loads(str(arrays["figures"])),
        "picture": arrays["picture"].tobytes(),
        "regional": np.asarray(arrays["regional"]),
        "fingerprint": np.asarray(arrays["fingerprint"]),
    }
