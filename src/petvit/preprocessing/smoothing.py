"""Undo a scan's earlier smoothing, so that all scans can be smoothed alike."""

import numpy as np
import torch

from petvit.preprocessing.registration.image import blur
from petvit.scans.scan import Scan

_ROUNDS = 4


def undo_smoothing(scan: Scan, fwhm_mm: float) -> Scan:
    """An estimate of a scan before it was smoothed, by a few rounds of Van Cittert's method.

    Smoothing that came before skull stripping has mixed scalp into the cortex, and left the
    brain's edge brighter than petvit's own order of steps does. A classifier could read the
    scan's origin from that. Undone first, the smoothing can be repeated in the right order.
    """
    if not fwhm_mm:
        return scan
    measured = torch.from_numpy(np.isfinite(scan.voxels))[None].float()
    given = torch.from_numpy(np.nan_to_num(scan.voxels))[None]
    seen, estimate = blur(measured, scan.grid, fwhm_mm).clamp(min=1e-3), given
    for _ in range(_ROUNDS):
        estimate = estimate + given - blur(estimate, scan.grid, fwhm_mm) / seen
        estimate = estimate.clamp(min=given.clamp(max=0)) * measured
    return Scan(np.where(np.isfinite(scan.voxels), estimate[0].numpy(), np.nan), scan.affine)
