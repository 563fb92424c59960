"""Features come in named blocks, so that an estimator need not know what it reads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from petvit.preprocessing.suvr import SuvrImage

NETWORK = "network"
"""The block of a network's tokens (scans, tokens, channels) or, if it was fine-tuned, of its class
probabilities (scans, slices, classes). Unlike an `ImageBlock`, it can differ from fold to fold."""


class Features(dict[str, np.ndarray]):
    """An array for each block, by the block's name. Every array has a row per scan."""

    def take(self, rows: np.ndarray | list[int]) -> "Features":
        """The features of some of the scans; `rows` is a mask or a list of row numbers."""
        return Features({name: array[rows] for name, array in self.items()})


@dataclass(frozen=True)
class ImageBlock:
    """Features that depend on one preprocessed scan alone.

    Attributes:
        identity: Its key in the cache. Change it whenever `extract` gives other values.
        extract: Gives a scan's features, as one vector.
        to_brain: Spreads an amount for each feature over the MNI grid, keeping their sum.
    """

    identity: str
    extract: Callable[[SuvrImage], np.ndarray]
    to_brain: Callable[[np.ndarray], np.ndarray]
