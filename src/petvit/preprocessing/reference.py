"""The region that uptake is divided by."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from petvit.brain.atlas import REFERENCE_VOIS, centiloid_voi
from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask, tissues
from petvit.errors import PetvitError, ScanError
from petvit.recipe import Preprocess
from petvit.scans.identity import digest
from petvit.scans.reading import read_scan
from petvit.tracers import TRACERS, Family


@dataclass(frozen=True, eq=False)
class Reference:
    name: str
    mask: np.ndarray  # on the MNI grid, inside the brain


def reference_region(settings: Preprocess, tracer: str) -> Reference:
    """The region that the settings name, or the tracer's usual one if they say `auto`."""
    if settings.reference_mask:
        path = settings.reference_mask
        return Reference("the user's mask", _read_mask(path, digest(path)))
    name = settings.reference
    if name == "auto":
        name = TRACERS[tracer].family.reference
    if name == "global":
        return Reference("whole brain", brain_mask())
    return Reference(name.replace("_", " "), centiloid_voi(REFERENCE_VOIS[name]))


def healthy_uptake(family: Family) -> np.ndarray:
    """The template with the healthy uptake of a tracer `family`, which is one in grey matter."""
    t = tissues()
    white = t.white + t.cerebellar_white
    return t.grey + family.white_to_grey * white + family.brainstem_to_grey * t.brainstem


def scale_to_usual(settings: Preprocess, tracer: str) -> float:
    """A healthy brain's SUVR with the settings' reference, over that with the tracer's usual one.

    The display window of slices is scaled by this. It comes from the template, not from any scan,
    so it is the same in every fold.
    """
    healthy = MNI.smooth(healthy_uptake(TRACERS[tracer].family), 10)
    usual = reference_region(settings.model_copy(update={"reference": "auto"}), tracer)
    own = reference_region(settings, tracer)
    return float(healthy[usual.mask].mean() / max(healthy[own.mask].mean(), 0.05))


@lru_cache(1)
def _read_mask(path: Path, _content: str) -> np.ndarray:
    try:
        scan = read_scan(path, None)
    except ScanError as error:
        raise PetvitError(f"cannot use the reference mask {path}: {error}") from error
    voxels = scan.filled().voxels
    labels = np.unique(voxels[voxels > 0])
    if len(labels) > 1 and labels.max() > 1.001:
        raise PetvitError(
            f"the reference mask {path} has {len(labels)} different values; give a single region, "
            "as ones and zeros or as probabilities"
        )
    mask = MNI.resample(voxels / labels.max(), scan.affine, order=1) >= 0.5
    inside = mask & brain_mask()
    if inside.sum() < max(10, 0.8 * mask.sum()):
        raise PetvitError(
            f"only {inside.sum() * 8 / 1000:.2f} ml of the reference mask {path} lies in the "
            "template's brain, and the rest outside it; give a mask in MNI space"
        )
    return inside
