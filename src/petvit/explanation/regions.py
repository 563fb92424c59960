"""Maps, summed up by atlas region, in the atlas's order. A map that is absent gives NaN."""

import numpy as np
import pandas as pd

from petvit.brain.atlas import aal2
from petvit.brain.tissues import brain_mask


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


def regional_evidence(evidence: np.ndarray | None) -> np.ndarray:
    """Return each region's sum of `evidence`, over the square root of its millilitres.

    A plain sum would favour large regions, and a mean noisy small ones.
    """
    if evidence is None:
        return np.full(len(aal2().names), np.nan)
    labels = aal2().labels[brain_mask()]
    return (np.bincount(labels, evidence[brain_mask()]) / np.sqrt(np.bincount(labels) * 0.008))[1:]


def regional_attention(attention: np.ndarray | None) -> np.ndarray:
    """Return each region's mean `attention`, relative to the whole brain's."""
    if attention is None:
        return np.full(len(aal2().names), np.nan)
    return aal2().means(attention, brain_mask()) / attention[brain_mask() & (attention > 0)].mean()
