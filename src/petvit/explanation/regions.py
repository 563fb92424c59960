"""Maps, summed up by atlas region, in the atlas's order. A map that is absent gives NaN."""

from functools import cache

import numpy as np
import pandas as pd

from petvit.brain.atlas import aal2
from petvit.brain.tissues import brain_mask

VOXEL_ML = 0.008


def region_table(evidence: np.ndarray | None, attention: np.ndarray | None) -> pd.DataFrame:
    """Return a row per region, with its hemisphere and its `evidence` and `attention`."""
    names = aal2().names
    return pd.DataFrame(
        {
            "region": names,
            "hemisphere": [{"_L": "left", "_R": "right"}.get(name[-2:], "both") for name in names],
            "evidence": regional_evidence(evidence),
            "attention": regional_attention(attention),
        }
    )


@cache
def region_millilitres() -> np.ndarray:
    """Return the volume of each region inside the brain mask."""
    return np.bincount(aal2().labels[brain_mask()])[1:] * VOXEL_ML


def regional_evidence(evidence: np.ndarray | None) -> np.ndarray:
    """Return each region's sum of `evidence`, over the square root of its millilitres.

    A plain sum would favour large regions, and a mean noisy small ones.
    """
    if evidence is None:
        return np.full(len(aal2().names), np.nan)
    sums = np.bincount(aal2().labels[brain_mask()], evidence[brain_mask()])[1:]
    return sums / np.sqrt(region_millilitres())


def regional_attention(attention: np.ndarray | None) -> np.ndarray:
    """Return each region's mean `attention`, relative to the whole brain's."""
    if attention is None:
        return np.full(len(aal2().names), np.nan)
    return aal2().means(relative_attention(attention), brain_mask())


def relative_attention(attention: np.ndarray) -> np.ndarray:
    """Return an `attention` map as multiples of its mean where slices cover the brain."""
    return attention / attention[brain_mask() & (attention > 0)].mean()
