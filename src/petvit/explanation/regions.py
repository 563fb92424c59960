"""Maps, summed up by atlas region."""

import numpy as np
import pandas as pd

from petvit.brain.atlas import aal2
from petvit.brain.tissues import brain_mask


def region_table(evidence: np.ndarray | None, attention: np.ndarray | None) -> pd.DataFrame:
    """A row per region, in the atlas's order. A map that is absent gives an empty column.

    Evidence is the region's sum over the root of its millilitres: a plain sum would favour large
    regions, and a mean noisy small ones. Attention is the region's mean over the brain's.
    """
    atlas, brain = aal2(), brain_mask()
    sides = [{"_L": "left", "_R": "right"}.get(name[-2:], "both") for name in atlas.names]
    table = pd.DataFrame({"region": atlas.names, "hemisphere": sides})
    table["evidence"] = table["attention"] = np.nan
    if evidence is not None:
        voxels = np.bincount(atlas.labels[brain])[1:]
        table["evidence"] = atlas.means(evidence, brain) * voxels / np.sqrt(voxels * 0.008)
    if attention is not None:
        table["attention"] = (
            atlas.means(attention, brain) / attention[brain & (attention > 0)].mean()
        )
    return table[["region", "hemisphere", "evidence", "attention"]]
