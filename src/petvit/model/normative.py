"""What the training scans look like on average: the baseline for evidence, z-scores and novelty."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from petvit.brain.atlas import REFERENCE_VOIS, Voi, centiloid_voi
from petvit.brain.tissues import brain_mask, surroundings
from petvit.recipe import Preprocess
from petvit.tracers import TRACERS

_LEAST_RESEMBLANCE = 0.3


def z_reference(tracer: str, settings: Preprocess) -> tuple[str, Voi]:
    """A region that the disease spares. A corrected image has only its grey matter."""
    if settings.pvc:
        return "cerebellar grey matter", "CerebGry"
    region = TRACERS[tracer].family.z_reference
    return region.replace("_", " "), REFERENCE_VOIS[region]


@dataclass(frozen=True, eq=False)
class NormativeReference:
    """Sums over scans, so that more can be added. Images hold the brain's voxels only."""

    counts: np.ndarray  # (classes,)
    images: np.ndarray  # (classes, voxels)
    # Of the least affected class alone:
    inputs: np.ndarray  # what the classifier reads
    scaled: np.ndarray  # (2, voxels + regions): uptake over the `z_reference`, and its square

    @classmethod
    def of(
        cls,
        scans: Iterable[tuple[np.ndarray, np.ndarray]],
        inputs: np.ndarray,
        y: np.ndarray,
        severity: tuple[int, ...],
        reference: Voi,
    ) -> "NormativeReference":
        """From each scan's volume and regional means."""
        images = np.zeros((len(severity), brain_mask().sum()), np.float32)
        scaled: np.ndarray = np.zeros((2, 1))
        for (volume, regional), number in zip(scans, y, strict=True):
            images[number] += volume[brain_mask()]
            if number == severity[0]:
                values = _scaled(volume, regional, reference)
                scaled = scaled + np.stack([values, values**2])
        counts = np.bincount(y, minlength=len(severity))
        return cls(
            counts,
            images,
            inputs[y == severity[0]].sum(axis=0, dtype=np.float32),
            scaled.astype(np.float32),
        )

    def __add__(self, other: "NormativeReference") -> "NormativeReference":
        return NormativeReference(
            *(
                ours + theirs
                for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
            )
        )

    def baseline(self, least: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean inputs and the mean volume of the least affected class."""
        count = np.float32(self.counts[least])
        return self.inputs / count, _volume(self.images[least] / count)

    def z_scores(
        self, volume: np.ndarray, regional: np.ndarray, least: int, reference: Voi
    ) -> tuple[np.ndarray, np.ndarray]:
        """A z-map, and a z-score per region."""
        count = self.counts[least]
        mean, squares = self.scaled.astype(float) / count
        spread = np.sqrt((squares - mean**2).clip(0) * count / max(count - 1, 1))
        values = _scaled(volume, regional, reference)
        shown = (values != 0) & (spread > 1e-6)
        z = np.divide(values - mean, spread, out=np.zeros_like(mean), where=shown)
        return _volume(z[: -len(regional)]), z[-len(regional) :]

    def objection(self, volume: np.ndarray) -> str:
        """Why a scan is unlike any that the model has seen; empty if it is not.

        Only the pattern of uptake counts, which another scanner or resolution leaves much as it is.
        """
        values = volume[brain_mask()][_deep()]
        best = np.corrcoef(values, self.images[:, _deep()])[0, 1:].max()
        if best >= _LEAST_RESEMBLANCE:
            return ""
        return (
            f"it is unlike any scan in training: its uptake correlates {best:.2f} at best with a "
            f"class's mean, where {_LEAST_RESEMBLANCE} is needed; check the tracer"
        )


def _scaled(volume: np.ndarray, regional: np.ndarray, reference: Voi) -> np.ndarray:
    level = volume[centiloid_voi(reference) & (volume != 0)].mean(dtype=float)
    return np.r_[volume[brain_mask()], regional] / level


def _volume(values: np.ndarray) -> np.ndarray:
    volume = np.zeros(brain_mask().shape, np.float32)
    volume[brain_mask()] = values
    return volume


@cache
def _deep() -> np.ndarray:
    """Away from the edge, which is dark in every scan."""
    return (surroundings(0)[1] < -8)[brain_mask()]
