"""Cut an MNI volume into pictures for a network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

_AXES = {"sagittal": 0, "coronal": 1, "axial": 2}


@dataclass(frozen=True)
class Slicer:
    """One `window` of uptake ratios serves every slice, so that brightness keeps its meaning."""

    planes: tuple[str, ...]
    trim: int
    stride: int
    size: int
    window: tuple[float, float]
    count: int = 0  # at most this many slices of a plane; 0 for no limit

    def __len__(self) -> int:
        return sum(len(numbers) for _, numbers in self.layout((91, 109, 91)))

    def layout(self, shape: Sequence[int]) -> list[tuple[int, range]]:
        """Each plane's axis, and the numbers of its slices."""
        return [
            (axis, range(self.trim, shape[axis] - self.trim, self.stride)[: self.count or None])
            for axis in map(_AXES.__getitem__, self.planes)
        ]

    def stored(self, volume: torch.Tensor) -> torch.Tensor:
        """(slices, 112, 112) in float16, as training keeps them. No MNI slice is larger."""
        return replace(self, size=112)(volume)[:, 0].half()

    def __call__(self, volume: torch.Tensor) -> torch.Tensor:
        """Pictures (slices, 1, size, size) from 0 to 1, with the top or front of the head up."""
        low, high = self.window
        volume = ((volume - low) / (high - low)).clamp(0, 1)
        pictures = []
        for axis, numbers in self.layout(volume.shape):
            stack = volume.movedim(axis, 0)[numbers.start : numbers.stop : numbers.step]
            stack = stack.mT.flip(1)[:, None]
            pictures.append(
                torch.nn.functional.interpolate(stack, (self.size,) * 2, mode="bilinear")
            )
        return torch.cat(pictures)
