"""The scaling that a classifier's inputs get, learnt from training scans only."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg


@dataclass(frozen=True, eq=False)
class Projection:
    mean: np.ndarray  # (features,)
    axes: np.ndarray  # (features, outputs)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return ((inputs - self.mean) @ self.axes).astype(np.float64)


def standardisation(inputs: np.ndarray) -> Projection:
    """Each column gets a mean of zero and a variance of one."""
    spread = inputs.std(axis=0)
    return Projection(inputs.mean(axis=0), np.diag(1 / np.where(spread > 0, spread, 1)))


def principal_components(inputs: np.ndarray, most: int) -> Projection:
    """The leading components, not whitened, with a total variance of one.

    There are far more features than scans, so they come from the scans' Gram matrix.
    """
    centred = inputs.astype(np.float32)
    mean = centred.mean(axis=0)
    centred -= mean
    count = len(inputs)
    gram = (centred @ centred.T).astype(np.float64)
    values, vectors = linalg.eigh(gram, subset_by_index=(max(count - most, 1), count - 1))
    values = np.maximum(values, max(1e-6 * values.max(), 1e-12))
    # An eigenvector's sign is arbitrary; fixing it gives the ELM the same inputs on any machine.
    vectors *= np.sign(vectors[abs(vectors).argmax(axis=0), range(len(values))])
    loadings = (vectors / np.sqrt(values * values.sum() / count))[:, ::-1]
    return Projection(mean, centred.T @ loadings.astype(np.float32))
