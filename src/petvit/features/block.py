"""Features come in named blocks, so that an estimator need not know what it reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from petvit.preprocessing.suvr import SuvrImage
from petvit.recipe import Preprocess

NETWORK = "network"
"""The block of a network's tokens (scans, tokens, channels) or, if it was fine-tuned, of its class
probabilities (scans, slices, classes). Unlike an `ImageBlock`, it can differ from fold to fold."""


class Features(dict[str, np.ndarray]):
    """An array for each block, by the block's name. Every array has a row per scan."""

    def take(self, rows: np.ndarray | list[int]) -> "Features":
        """The features of some of the scans; `rows` is a mask or a list of row numbers."""
        return Features({name: array[rows] for name, array in self.items()})

    def joined(self, blocks: Sequence[str]) -> np.ndarray:
        """Several `blocks` side by side, as (scans, features). A single one keeps its shape."""
        if len(blocks) == 1:
            return self[blocks[0]]
        return np.hstack([self[name].reshape(len(self[name]), -1) for name in blocks])

    def parted(self, blocks: Sequence[str], row: np.ndarray) -> dict[str, np.ndarray]:
        """Cut one `row` of the `joined` blocks into each block's own shape."""
        ends = np.cumsum([self[name][0].size for name in blocks])
        parts = zip(blocks, np.split(row.ravel(), ends[:-1]), strict=True)
        return {name: part.reshape(self[name].shape[1:]) for name, part in parts}


@dataclass(frozen=True)
class ImageBlock:
    """Features that depend on one preprocessed scan alone.

    Attributes:
        identity: Its key in the cache. Change it whenever `extract` gives other values.
        extract: Gives one vector, from a scan's image, its tracer and how it was preprocessed.
        to_brain: Spreads an amount for each feature over the MNI grid, keeping their sum.
        mirror: Gives the index of each feature's twin in the other hemisphere, if there are any.
    """

    identity: str
    extract: Callable[[SuvrImage, str, Preprocess], np.ndarray]
    to_brain: Callable[[np.ndarray], np.ndarray]
    mirror: Callable[[], np.ndarray] | None = None
