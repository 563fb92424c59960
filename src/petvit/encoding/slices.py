"""Cut an MNI volume into pictures for a network."""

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
        return len(self(torch.empty(91, 109, 91, device="meta")))

    def stored(self, volume: torch.Tensor) -> torch.Tensor:
        """(slices, 112, 112) in float16, as training keeps them. No MNI slice is larger."""
        return replace(self, size=112)(volume)[:, 0].half()

    def __call__(self, volume: torch.Tensor) -> torch.Tensor:
        """Pictures (slices, 1, size, size) from 0 to 1, with the top or front of the head up."""
        low, high = self.window
        volume = ((volume - low) / (high - low)).clamp(0, 1)
        pictures = []
        for plane in self.planes:
            stack = volume.movedim(_AXES[plane], 0)
            stack = stack[self.trim : len(stack) - self.trim : self.stride][: self.count or None]
            stack = stack.mT.flip(1)[:, None]
            pictures.append(
                torch.nn.functional.interpolate(stack, (self.size,) * 2, mode="bilinear")
            )
        return torch.cat(pictures)
