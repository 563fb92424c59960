"""Non-linear registration: a smooth displacement in a cosine basis, found by L-BFGS."""

from collections.abc import Callable

import numpy as np
import torch

from petvit.brain.grid import Grid
from petvit.preprocessing.registration.image import blurred, reduce
from petvit.preprocessing.registration.template import Contrast, Template, best_mix, fine_template
from petvit.preprocessing.registration.warp import KNOTS, Warp
from petvit.scans.scan import Scan

# The box that the cosines span, in MNI millimetres, and their frequencies along its axes.
_CORNER, _LENGTH = (-106, -142, -88), (212, 248, 212)
_FREQUENCIES = [np.pi * np.arange(round(length / 12)) / length for length in _LENGTH]

_BENDING = {"any": 2500.0, "uniform_white": 1200.0, "anatomy": 2500.0}
# Added to the unexplained share, so that smooth, noiseless scans do not outweigh the bending.
_FLOOR = 0.1


def fit_warp(scan: Scan, affine: np.ndarray, contrast: Contrast = "any") -> Warp:
    """Refine the 4x4 `affine` from MNI space to a levelled scan into a warp."""
    template, image = fine_template(contrast), blurred(reduce(scan, 2.6), 4)
    matrix = torch.from_numpy(affine[:3]).float()
    squared = sum(k**2 for k in np.meshgrid(*_FREQUENCIES, indexing="ij"))
    penalty = torch.tensor(_BENDING[contrast] * squared**2).float()
    scale = (penalty + 0.01).rsqrt()  # makes all coefficients about equally easy to move
    free = torch.zeros(3, *penalty.shape, requires_grad=True)
    cosines = _cosines(template.grid)

    def to_scan(points: torch.Tensor) -> torch.Tensor:
        return points @ matrix[:, :3].T + matrix[:, 3]

    def sampled() -> tuple[torch.Tensor, torch.Tensor]:
        moves = _field(free * scale, cosines).reshape(-1, 3).index_select(0, template.indices)
        (values,), seen = image(to_scan(template.points + moves))
        return values, seen

    def cost() -> torch.Tensor:
        free.grad = None
        loss = (unexplained(sampled()[0]) + _FLOOR).log() + (penalty * (free * scale) ** 2).sum()
        loss.backward()
        return loss

    for _ in range(2):
        with torch.no_grad():
            unexplained = _misfit(template, *sampled())
        solver = torch.optim.LBFGS([free], max_iter=14, line_search_fn="strong_wolfe")
        solver.step(cost)
    with torch.no_grad():
        moved = torch.from_numpy(KNOTS.points()) + _field(free * scale, _cosines(KNOTS))
        return Warp(to_scan(moved).numpy())


def _misfit(
    template: Template, values: torch.Tensor, seen: torch.Tensor
) -> Callable[[torch.Tensor], torch.Tensor]:
    """A function that gives the share of variance which the maps leave unexplained.

    The present `values` decide which maps take part, and weigh down points that none explains,
    such as a lesion.
    """
    maps, weights = template.maps, template.weights * seen
    for _ in range(2):
        weighted = maps.T * weights
        mix = best_mix((weighted @ maps).double().numpy(), (weighted @ values).double().numpy())
        residual = values - maps @ torch.from_numpy(mix).float()
        spread = 1.48 * residual[template.outside_mm < 0].abs().median() + 1e-3
        weights = template.weights * seen / (1 + (residual / (3 * spread)) ** 2)
    root = weights.sqrt()
    basis = torch.linalg.qr(maps[:, torch.from_numpy(mix > 0)] * root[:, None]).Q.T.contiguous()

    def unexplained(values: torch.Tensor) -> torch.Tensor:
        values = values * root
        left = values - (basis @ values) @ basis
        centred = values - root * (values @ root) / weights.sum()
        return left.square().sum() / (centred.square().sum() + 1e-6)

    return unexplained


def _cosines(grid: Grid) -> list[torch.Tensor]:
    """Per axis, the basis (voxels, frequencies), each function with a mean square of one."""
    bases = []
    for axis, frequencies in enumerate(_FREQUENCIES):
        position = grid.affine[axis, axis] * np.arange(grid.shape[axis]) + grid.affine[axis, 3]
        waves = np.cos(np.outer(position - _CORNER[axis], frequencies))
        bases.append(torch.from_numpy(waves * np.where(frequencies, np.sqrt(2), 1)).float())
    return bases


def _field(coefficients: torch.Tensor, cosines: list[torch.Tensor]) -> torch.Tensor:
    """Coefficients (3, I, J, K) as a displacement (X, Y, Z, 3)."""
    for basis in cosines:
        coefficients = torch.tensordot(coefficients, basis, dims=([1], [1]))
    return coefficients.permute(1, 2, 3, 0)
