"""Preprocess a cohort's scans, in parallel and through the cache."""

import gzip
import json
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np
from threadpoolctl import threadpool_limits

from petvit.brain.atlas import aal2
from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask
from petvit.cohorts.cohort import Cohort, Entry
from petvit.errors import PetvitError, ScanError
from petvit.preprocessing import pipeline
from petvit.preprocessing.fingerprint import fingerprint
from petvit.recipe import Preprocess
from petvit.report.pictures import fit_picture
from petvit.scans.reading import digest, read_scan
from petvit.storage.cache import Cache, key_of
from petvit.storage.files import nifti_gz
from petvit.workflows.parallel import each
from petvit.workflows.workspace import Workspace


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

    def files(self, cache: Cache) -> tuple[bytes, bytes]:
        """The image and the transform, as the contents of `.nii.gz` files."""
        arrays = cache.get(self.key)
        if arrays is None:
            raise PetvitError(
                f"the cache {cache.folder} changed during the run; repeat the command"
            )
        return arrays["image"].tobytes(), arrays["transform"].tobytes()

    def volume(self, cache: Cache) -> np.ndarray:
        image = nib.Nifti1Image.from_bytes(gzip.decompress(self.files(cache)[0]))
        return image.get_fdata(dtype=np.float32)


def cache_keys(cohort: Cohort, settings: Preprocess) -> list[str]:
    return [
        key_of(
            pipeline.VERSION,
            digest(e.pet),
            e.tracer,
            e.smoothed_mm,
            e.in_mni,
            settings.model_dump(),
        )
        for e in cohort
    ]


def prepare(
    cohort: Cohort, keys: list[str], settings: Preprocess, space: Workspace
) -> list[Prepared]:
    """A result for every scan. One that fails gets a reason, and the rest go on."""
    entries = dict(zip(keys, cohort, strict=True))
    found = {key: _summary(arrays) for key in entries if (arrays := space.cache.get(key))}
    missing = [key for key in entries if key not in found]
    with space.stage("Preprocessing", len(missing)) as advance:
        calls = [(entries[key], key, settings, space.cache) for key in missing]
        for key, summary in zip(missing, each(_compute, calls, space.jobs), strict=True):
            found[key] = summary
            advance()
    return [Prepared(entry, key, **found[key]) for entry, key in zip(cohort, keys, strict=True)]


def _compute(entry: Entry, key: str, settings: Preprocess, cache: Cache) -> dict[str, Any]:
    arrays: dict[str, Any] = {
        "figures": "{}",
        "picture": _bytes(b""),
        "regional": [],
        "fingerprint": [],
    }
    try:
        with threadpool_limits(1, "blas"):  # idle BLAS threads would spin against torch's
            scan = read_scan(entry.pet)
            result = pipeline.normalise(
                scan, entry.tracer, settings, entry.smoothed_mm, entry.in_mni
            )
    except ScanError as error:
        # Not cached: renaming the file may mend it, and refusing it again is quick.
        return _summary(arrays | {"reason": str(error)})
    arrays |= {
        "reason": result.fault or "",
        "figures": json.dumps(result.figures),
        "picture": _bytes(fit_picture(result.warped)),
    }
    if result.volume is not None:
        arrays |= {
            "regional": aal2().means(result.volume, brain_mask()),
            "fingerprint": fingerprint(result.warped, result.warp),
            "image": _bytes(nifti_gz(MNI.image(result.volume))),
            "transform": _bytes(nifti_gz(result.warp.to_itk())),
        }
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
