"""Refuse images whose size or values would break the arithmetic of registration."""

from dataclasses import replace

import numpy as np

from petvit.errors import ScanError
from petvit.scans.scan import Scan

_MAX_VALUE = 1e15  # sums of squares still fit in 32 bits


def within_bounds(scan: Scan) -> Scan:
    """The scan, with NaN for stray values that are too large to be measurements."""
    shape, spacing = np.array(scan.voxels.shape), scan.grid.spacing
    if shape.min() < 3 or (shape * spacing).min() < 15:
        size = " by ".join(f"{mm:.3g}" for mm in shape * spacing)
        raise ScanError(
            f"no brain was found in the image: its {'x'.join(map(str, shape))} voxels span {size} "
            "mm; check that it has all its slices and that its voxel size is right"
        )
    least, most = (extreme.reduce(scan.voxels, axis=None) for extreme in (np.fmin, np.fmax))
    if not (least < -_MAX_VALUE or most > _MAX_VALUE):
        return scan
    stray = abs(scan.voxels) > _MAX_VALUE
    if stray.mean() > 0.01:
        raise ScanError(
            f"the image's values reach {max(-least, most):.0e}, far beyond any scanner's units; "
            "check the scale factor and the data type in its header"
        )
    return replace(scan, voxels=np.where(stray, np.nan, scan.voxels))
