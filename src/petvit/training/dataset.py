"""The slices that a network is trained on."""

import math
from pathlib import Path

import numpy as np
import torch

from petvit.features.devices import to_device


class SliceDataset:
    """The slices of some scans, from a `.npy` file shaped (scans, slices, size, size).

    `scans` are the rows to use. They are held on a GPU that has room for them, and otherwise read
    from the memory-mapped file.
    """

    def __init__(self, path: Path, scans: tuple[int, ...], device: torch.device) -> None:
        self._file, self._scans, self._device = np.load(path, "r"), np.array(scans), device
        self.per_scan: int = self._file.shape[1]
        self._held: torch.Tensor | None = None
        size = len(scans) * self._file[0].nbytes
        if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 4:
            self._held = torch.cat([torch.tensor(self._file[at], device=device) for at in scans])

    def __len__(self) -> int:
        return len(self._scans) * self.per_scan

    def __getitem__(self, indices: np.ndarray) -> torch.Tensor:
        """The slices at some indices, shaped (N, 1, size, size). Indices run scan after scan."""
        if self._held is not None:
            return self._held[to_device(indices, self._device)][:, None].float()
        scans, slices = np.divmod(indices, self.per_scan)
        return to_device(self._file[self._scans[scans], slices], self._device)[:, None].float()


def shuffled(count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """`length` random indices below `count`, none of them drawn again before all have been."""
    return np.concatenate([rng.permutation(count) for _ in range(math.ceil(length / count))])[
        :length
    ]
