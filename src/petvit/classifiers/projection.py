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
        """(scans, parts, outputs). A part is the scan or, if it was fitted to those, a slice."""
        parts = inputs.reshape(-1, len(self.mean)) - self.mean
        return (parts @ self.axes).astype(np.float64).reshape(len(inputs), -1, self.axes.shape[1])


class Standardisation:
    """Each column gets a mean of zero and a variance of one."""

    def __init__(self, inputs: np.ndarray) -> None:
        spread = inputs.std(axis=0)
        self.projection = Projection(inputs.mean(axis=0), np.diag(1 / np.where(spread, spread, 1)))
        self._inputs = inputs

    def split(self, train: np.ndarray) -> np.ndarray:
        """All scans, scaled as the rows in the mask `train` teach."""
        return Standardisation(self._inputs[train]).projection(self._inputs)


class SliceComponents:
    """The leading components of single slices, from inputs (scans, slices, channels)."""

    def __init__(self, inputs: np.ndarray, most: int) -> None:
        slices = inputs.reshape(-1, inputs.shape[-1]).astype(np.float32)
        mean = slices.mean(axis=0)
        values, vectors = linalg.eigh(((slices - mean).T @ (slices - mean)).astype(float))
        count = min(most, len(slices) - 1)
        axes = _signed(vectors[:, ::-1][:, :count]) * np.sqrt(
            len(slices) / max(values[-count:].sum(), 1e-12)
        )
        self.projection = Projection(mean, axes.astype(np.float32))
        self._inputs, self._most = inputs, most

    def split(self, train: np.ndarray) -> np.ndarray:
        return SliceComponents(self._inputs[train], self._most).projection(self._inputs)


class PrincipalComponents:
    """The leading components of inputs (scans, tokens, channels), with a total variance of one.

    Given the scans' classes, each token is first weighted by how well it separates them. There are
    far more features than scans, so the components come from the scans' Gram matrix.
    """

    def __init__(self, inputs: np.ndarray, most: int, truth: np.ndarray | None = None) -> None:
        self._inputs = inputs.astype(np.float32).reshape(len(inputs), -1, inputs.shape[-1])
        self._most, self._truth = most, truth
        mean, weights, scaled = self._scale(np.ones(len(inputs), bool))
        axes = scaled.T @ self._loadings(scaled @ scaled.T)
        self.projection = Projection(mean.ravel(), axes * weights.repeat(mean.shape[1])[:, None])

    def split(self, train: np.ndarray) -> np.ndarray:
        """All scans, on the components of the rows in the mask `train`."""
        _, _, scaled = self._scale(train)
        products = (scaled @ scaled.T)[:, train]
        return (products @ self._loadings(products[train])).astype(np.float64)[:, None]

    def _scale(self, train: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The training rows' mean and token weights, and all scans centred and weighted by them."""
        share = train.astype(np.float32)
        mean = np.tensordot(share / share.sum(), self._inputs, 1)
        centred, weights = self._inputs - mean, np.ones(len(mean), np.float32)
        if self._truth is not None:
            members = np.equal.outer(np.unique(self._truth[train]), self._truth) * share
            sums = np.tensordot(members / np.sqrt(members.sum(axis=1, keepdims=True)), centred, 1)
            total = share @ np.einsum("stc,stc->st", centred, centred)
            weights = np.sqrt((sums**2).sum(axis=(0, 2)) / (total + 1e-12))  # the correlation ratio
            centred *= weights[:, None]
        return mean, weights, centred.reshape(len(centred), -1)

    def _loadings(self, gram: np.ndarray) -> np.ndarray:
        """Each component as a sum of the centred scans."""
        count = len(gram)
        values, vectors = linalg.eigh(
            gram.astype(float), subset_by_index=(max(count - self._most, 1), count - 1)
        )
        values = np.maximum(values, max(1e-6 * values.max(), 1e-12))
        return (_signed(vectors) / np.sqrt(values * values.sum() / count))[:, ::-1].astype(
            np.float32
        )


def _signed(vectors: np.ndarray) -> np.ndarray:
    """An eigenvector's sign is arbitrary; fixing it gives the ELM the same inputs anywhere."""
    return vectors * np.sign(vectors[abs(vectors).argmax(axis=0), range(vectors.shape[1])])
