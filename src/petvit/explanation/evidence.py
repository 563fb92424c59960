"""Signed evidence: what each part of a scan adds to the model's log odds of disease.

It is measured against the mean of the least affected training class, and the odds are those of
the most affected class against that one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from petvit.brain.tissues import brain_mask
from petvit.estimators.fitting import Classifier, Voter
from petvit.explanation.footprints import distribute
from petvit.features.block import NETWORK, Features
from petvit.features.registry import IMAGE_BLOCKS
from petvit.features.tokens import FeatureExtractor
from petvit.features.votes import SliceReader

_PATH = (np.arange(8) + 0.5) / 8  # where the classifier's slope is taken, from baseline to scan


@dataclass(frozen=True, eq=False)
class Explainer:
    classifier: Classifier | Voter
    extractor: FeatureExtractor | SliceReader
    severity: tuple[int, ...]
    inputs: np.ndarray  # what the classifier reads of the baseline
    volume: np.ndarray | None  # the baseline's image; a model of format 1 has none

    @property
    def needs_network(self) -> bool:
        """Whether evidence comes from the network's gradients, and not from its tokens."""
        by_patch = (
            isinstance(self.extractor, FeatureExtractor) and self.extractor.pooling == "patches"
        )
        return not by_patch and self.classifier.block == NETWORK

    def __call__(
        self,
        volume: np.ndarray,
        features: Features,
        through_network: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> np.ndarray | None:
        """Evidence per voxel of one scan, or None if that takes a baseline which is not there.

        `through_network` gives the scan's `volume_contributions`, for a baseline and weights.
        """
        classifier, extractor = self.classifier, self.extractor
        contrast = np.eye(len(self.severity))[[self.severity[-1], self.severity[0]]].T @ [1, -1]
        if isinstance(classifier, Voter):
            slices = len(features[NETWORK][0])
            weights = np.tile(contrast / slices, (slices, 1))
        else:
            own = features[classifier.block][0].astype(np.float32)
            usual = self.inputs.reshape(own.shape)
            weights = _weights(classifier, usual, own, contrast)
            if classifier.block != NETWORK:
                return IMAGE_BLOCKS[classifier.block].to_brain(weights * (own - usual))
        if isinstance(extractor, FeatureExtractor) and not self.needs_network:
            cells = (weights * (own - usual)).sum(axis=1).reshape(-1, *[extractor.grid] * 2)
        elif self.volume is None:
            return None
        else:
            cells = through_network(self.volume, weights)
        # A cell is some 3 cm wide. Within it, evidence goes to the voxels that differ.
        differing = np.ones_like(volume) if self.volume is None else (volume - self.volume) ** 2
        return distribute(cells, extractor.slicer, (differing + 1e-6) * brain_mask())


def _weights(
    classifier: Classifier, usual: np.ndarray, own: np.ndarray, contrast: np.ndarray
) -> np.ndarray:
    """The mean slope of the log odds by each input, on the way from the baseline."""
    start, end = classifier.projection(np.stack([usual, own]))
    path = start + _PATH[:, None, None] * (end - start)
    slopes = classifier.decision_function.slopes(path.reshape(-1, path.shape[-1]), contrast)
    mean = slopes.reshape(path.shape).mean(axis=0) * classifier.calibration.slope / len(start)
    axes = classifier.projection.axes
    return (mean.astype(axes.dtype) @ axes.T).reshape(own.shape)
