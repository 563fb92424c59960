"""Crops, flips and turns of pictures, cut in batches on the device."""

import numpy as np
import torch
from torch.nn import functional

from petvit.features.devices import to_device


def cut(pictures: torch.Tensor, views: np.ndarray, size: int) -> torch.Tensor:
    """Cut `views` (V, N, 2, 3) from `pictures` (N, 1, H, W), and return (V * N, 1, size, size).

    A view is the affine from the new picture's square, -1 to 1, to the old one's. All pictures'
    first views come first.
    """
    count = len(views)
    matrices = to_device(views.swapaxes(0, 1).astype(np.float32), pictures.device).flatten(0, 1)
    grid = functional.affine_grid(matrices, [len(matrices), 1, size, size], align_corners=False)
    tall = grid.reshape(len(pictures), count * size, size, 2)
    sampled = functional.grid_sample(pictures, tall, align_corners=False)
    return sampled.reshape(-1, count, size, size).transpose(0, 1).reshape(-1, 1, size, size)


def random_views(
    rng: np.random.Generator, shape: tuple[int, int], area: tuple[float, float]
) -> np.ndarray:
    """Draw DINO's crops, `shape` (V, N) of them, each with a share of the picture within `area`.

    They are flipped either way, shifted in height and zoomed.
    """
    share, aspect = rng.uniform(*area, shape), np.exp(rng.uniform(-1, 1, shape) * np.log(4 / 3))
    aspect = aspect.clip(share, 1 / share)  # so that the crop fits
    sides = np.sqrt(np.stack([share * aspect, share / aspect], axis=-1))
    centres = rng.uniform(-1, 1, sides.shape) * (1 - sides)
    centres[..., 1] += rng.uniform(-0.2, 0.2, shape) * sides[..., 1]
    sides *= rng.uniform(0.9, 1.1, (*shape, 1)) * rng.choice([-1, 1], sides.shape)
    return np.concatenate([sides[..., None] * np.eye(2), centres[..., None]], axis=-1)


def turned_views(degrees: np.ndarray) -> np.ndarray:
    """Return one view (1, N, 2, 3) of each whole picture, turned by its `degrees`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], axis=-1).reshape(1, -1, 2, 3)
