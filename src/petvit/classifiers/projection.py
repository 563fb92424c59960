"""The scaling that a classifier's inputs get, learnt from training scans only.

Each kind gives the `Projection` for all its scans, and the `split` that learns from only some of
them. Scans that shaped a projection lie differently in it than new ones, so inner folds that
shared one would calibrate for the wrong kind of scan.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg


@dataclass(frozen=True, eq=False)
class Projection:
    mean: np.ndarray  # (features,)
    axes: np.ndarray  # (features, outputs)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return ((inputs - self.mean) @ self.axes).astype(np.float64)


class Standardisation:
    """Each column gets a mean of zero and a variance of one."""

    def __init__(self, inputs: np.ndarray) -> None:
        spread = inputs.std(axis=0)
        self.projection = Projection(inputs.mean(axis=0), np.diag(1 / np.where(spread, spread, 1)))
        self._inputs = inputs

    def split(self, train: np.ndarray) -> np.ndarray:
        """All scans, scaled as the rows in the mask `train` teach."""
        return Standardisation(self._inputs[train]).projection(self._inputs)


class PrincipalComponents:
    """The leading components, not whitened, with a total variance of one.

    There are far more features than scans, so everything comes from the scans' Gram matrix.
    """

    def __init__(self, inputs: np.ndarray, most: int) -> None:
        centred = inputs.astype(np.float32)
        mean = centred.mean(axis=0)
        centred -= mean
        self._gram, self._most = (centred @ centred.T).astype(np.float64), most
        self.projection = Projection(
            mean, centred.T @ self._loadings(self._gram).astype(np.float32)
        )

    def split(self, train: np.ndarray) -> np.ndarray:
        """All scans, on the components of the rows in the mask `train`."""
        products = self._gram[:, train]
        products = products - products[train].mean(axis=0)
        products -= products.mean(axis=1, keepdims=True)
        return products @ self._loadings(products[train])

    def _loadings(self, gram: np.ndarray) -> np.ndarray:
        """Each component as a sum of the centred scans."""
        count = len(gram)
        values, vectors = linalg.eigh(gram, subset_by_index=(max(count - self._most, 1), count - 1))
        values = np.maximum(values, max(1e-6 * values.max(), 1e-12))
        # An eigenvector's sign is arbitrary; fixing it gives the ELM the same inputs anywhere.
        vectors *= np.sign(vectors[abs(vectors).argmax(axis=0), range(len(values))])
        return (vectors / np.sqrt(values * values.sum() / count))[:, ::-1]
