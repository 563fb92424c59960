"""A fine-tuned network's answer for each slice, and how those become the scan's."""

from collections.abc import Sequence

import numpy as np
import torch

from petvit.features.backbone import load_classifier, normaliser, weights_digest
from petvit.features.devices import autocast, training_dtype
from petvit.features.slices import Slicer
from petvit.features.views import cut, turned_views


def tally(probabilities: np.ndarray) -> np.ndarray:
    """From (scans, slices, classes), how many of each scan's slices vote for each class."""
    return np.eye(probabilities.shape[2], dtype=int)[probabilities.argmax(axis=2)].sum(axis=1)


def decide(probabilities: np.ndarray, severity: Sequence[int], votes: int | None) -> np.ndarray:
    """The most affected class with more than `votes` slices, or else the least affected.

    `severity` lists the classes from least to most affected. Without `votes`, the class with the
    highest mean probability wins.
    """
    if votes is None:
        return probabilities.mean(axis=1).argmax(axis=1)
    counts, decided = tally(probabilities), np.full(len(probabilities), severity[0])
    for number in severity[1:]:
        decided[counts[:, number] > votes] = number
    return decided


def read_slices(
    network: torch.nn.Module, stored: torch.Tensor, size: int, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """Class probabilities for stored pictures (N, 1, H, W), enlarged as they are in training."""
    pictures = cut(stored, turned_views(np.zeros(len(stored))), size)
    with autocast(stored.device, dtype):
        outputs = [network(part) for part in normaliser(network, stored.device)(pictures).split(32)]
    return torch.cat(outputs).float().softmax(dim=-1)


class SliceReader:
    """Like `FeatureExtractor`, but a volume's features are each slice's class probabilities."""

    def __init__(
        self, slicer: Slicer, device: torch.device, folder: str, dtype: torch.dtype | None = None
    ) -> None:
        network = load_classifier(folder, None, slicer.size)
        self.slicer, self.device, self.weights = slicer, device, weights_digest(network)
        self.network, self.dtype = network.to(device), dtype or training_dtype(device)

    @property
    def identity(self) -> list[object]:
        return [self.weights, vars(self.slicer), "slices", str(self.dtype)]

    @torch.inference_mode()
    def __call__(self, volume: np.ndarray) -> np.ndarray:
        """(slices, classes)."""
        stored = self.slicer.stored(torch.as_tensor(volume, device=self.device))[:, None].float()
        return read_slices(self.network, stored, self.slicer.size, self.dtype).cpu().numpy()

    def outputs(self, pictures: torch.Tensor) -> torch.Tensor:
        """The logits, with gradients."""
        with autocast(self.device, self.dtype):
            return self.network(normaliser(self.network, self.device)(pictures))
