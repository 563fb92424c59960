"""The feature block of each atlas region's mean SUVR."""

import numpy as np

from petvit.brain.atlas import aal2
from petvit.brain.tissues import brain_mask
from petvit.features.block import ImageBlock


def _share_among_voxels(by_region: np.ndarray) -> np.ndarray:
    labels = aal2().labels * brain_mask()
    return np.r_[0, by_region / np.bincount(labels.ravel())[1:]][labels].astype(np.float32)


REGIONAL = ImageBlock("AAL2 means", lambda suvr, *_: suvr.regional, _share_among_voxels)
