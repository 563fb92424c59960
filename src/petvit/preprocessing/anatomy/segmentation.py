"""Grey matter, white matter and CSF on a T1: a Gaussian mixture, with the template as its prior."""

import numpy as np
import torch

from petvit.brain.grid import Grid
from petvit.brain.tissues import surroundings, tissues
from petvit.errors import ScanError
from petvit.preprocessing.registration.image import blur, resized
from petvit.preprocessing.registration.warp import Warp
from petvit.scans.scan import Scan

_FLOOR = 0.1  # added to each prior, so that the image can overrule the template
_SHADING_MM = 24
# Most CSF and cortex shares its voxel with something brighter, so a pure tissue is a low quantile.
_PURE = (0.08, 0.22, 0.5)


def segment(t1: Scan, warp: Warp) -> list[np.ndarray]:
    """The fractions of each `Part`, on the T1's grid."""
    t = tissues()
    maps = [1 - t.grey - t.all_white, t.grey, t.all_white]
    maps += [t.deep_grey, t.cerebellar_grey, t.brainstem, surroundings(0)[1]]
    pulled = torch.from_numpy(warp.pull(np.array(maps, np.float32), t1.grid))
    priors, (deep, cerebellar, stem, outside_mm) = pulled[:3].clamp(min=0), pulled[3:]

    voxels = torch.from_numpy(t1.voxels)
    voxels = voxels / voxels[outside_mm < 0].mean()
    shading, means = _mixture(voxels, priors, outside_mm < -2, t1.grid)
    voxels /= shading
    brain = (0.65 - outside_mm / 4).clamp(0, 1)
    fluid, grey, white = _posteriors(voxels, priors, means) * brain

    # The image says what a voxel is made of, and the template which structure it belongs to.
    stem = (stem / (priors[1:].sum(dim=0) + 1e-3)).clamp(0, 1)
    stem, grey, white = (grey + white) * stem, grey * (1 - stem), white * (1 - stem)
    deep, cerebellar = (
        grey * (part / (priors[1] + 1e-3)).clamp(0, 1) for part in (deep, cerebellar)
    )
    cortex = (grey - deep - cerebellar).clamp(min=0)
    soft = (1 - brain) * (voxels > 0.3 * means[2])
    skull = (1 - brain - soft) * (outside_mm < 12)
    return [part.numpy() for part in (cortex, deep, cerebellar, white, stem, fluid, skull, soft)]


def _mixture(
    voxels: torch.Tensor, priors: torch.Tensor, inside: torch.Tensor, grid: Grid
) -> tuple[torch.Tensor, torch.Tensor]:
    """Estimate the bias field, and the intensities of pure CSF, grey and white matter, by turns."""
    step = max(1, round(3.5 / grid.spacing.mean()))
    coarse, inside = grid.every(step), inside[::step, ::step, ::step]
    raw, priors = (image[..., ::step, ::step, ::step][..., inside] for image in (voxels, priors))
    shares, shading = priors, torch.ones(coarse.shape)
    for _ in range(12):
        values = raw / shading[inside]
        sure = (shares > 0.5) & (priors > 0.6)
        if sure.sum(dim=1).min() < 20:
            break
        means = torch.stack([values[at].quantile(q) for at, q in zip(sure, _PURE, strict=True)])
        shares = _posteriors(values, priors, means)
        weights = shares[1:] * means[1:, None]
        sums = torch.zeros(2, *coarse.shape)
        sums[:, inside] = torch.stack([raw * weights.sum(dim=0), means[1:] @ weights])
        seen, expected = blur(sums, coarse, _SHADING_MM) + 1e-6 * sums.max()
        shading = seen / expected
    else:
        fluid, grey, white = (values[prior > 0.7].median() for prior in priors)
        if fluid < 0.9 * grey and grey < 0.93 * white:
            return resized(shading[None], grid)[0], means
    raise ScanError("it does not look T1-weighted, with dark fluid and bright white matter")


def _posteriors(values: torch.Tensor, priors: torch.Tensor, means: torch.Tensor) -> torch.Tensor:
    spread = 0.42 * (means[2] - means[1]).abs() + 1e-3
    logs = torch.stack([-(((values - mean) / spread) ** 2) / 2 for mean in means])
    return (logs + (priors + _FLOOR).log()).softmax(dim=0)
