"""The interface between the training loop and a training objective."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from petvit.features.backbone import normaliser
from petvit.training.dataset import SliceDataset, shuffled
from petvit.training.process_group import ProcessGroup

Metrics = dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """One network to train. It is plain data, so that it can be sent to other processes."""

    folder: Path  # for its checkpoint and its result
    slice_file: Path
    scans: tuple[int, ...]  # the rows of `slice_file` that are trained on
    backbone: str
    pretrained: bool
    size: int
    seed: int
    epochs: int
    batch_size: int
    learning_rate: float

    @abstractmethod
    def objective(self, process_group: ProcessGroup) -> "Objective": ...


class Objective(torch.nn.Module, ABC):
    """A module that maps a batch to named metrics, `loss` among them. Its state is checkpointed.

    `copies` is how many versions of each slice an epoch holds, such as rotated ones.
    """

    def __init__(
        self, job: Job, process_group: ProcessGroup, network: Any, copies: int = 1
    ) -> None:
        super().__init__()
        self.network, self.process_group, self.seed = network, process_group, job.seed
        self.normalise = normaliser(network, process_group.device)
        self.dataset = SliceDataset(job.slice_file, job.scans, process_group.device)
        self.share = process_group.share(job.batch_size)
        self.epoch_steps = math.ceil(len(self.dataset) * copies / job.batch_size)
        self.steps = self.epoch_steps * job.epochs
        self._batch_size, self._copies = job.batch_size, copies
        self._order = -1, np.empty((0, 0), int)  # an epoch, and its indices by step

    def indices(self, step: int) -> np.ndarray:
        """The indices of the images that this process takes at a step."""
        epoch, at = divmod(step, self.epoch_steps)
        if self._order[0] != epoch:
            order = self.epoch_order(self.epoch_steps * self._batch_size, self.rng(0, epoch))
            self._order = epoch, order.reshape(self.epoch_steps, -1)
        return self._order[1][at, self.share]

    def epoch_order(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """An epoch's order of images. Copies of slices are numbered after the originals."""
        return shuffled(len(self.dataset) * self._copies, length, rng)

    def rng(self, purpose: int, number: int) -> np.random.Generator:
        """A generator that depends only on the seed and its arguments, so a resumed run repeats."""
        return np.random.default_rng([self.seed, purpose, number])

    @abstractmethod
    def batch(self, step: int) -> tuple[torch.Tensor, ...]:
        """This process's share of a step's inputs."""

    @abstractmethod
    def optimizer(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def before_update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        """Set the step's rates, and clip its gradients."""

    def after_update(self, step: int) -> None:
        """Update whatever follows the new weights, such as a moving average."""

    def epoch_metrics(self) -> Metrics:
        """Further metrics at the end of an epoch, such as validation scores."""
        return {}

    def stop_reason(self, history: list[Metrics]) -> str | None:
        """Why training must stop, given the metrics of every epoch so far; usually None."""
        return None

    @abstractmethod
    def result(self) -> torch.nn.Module: ...


def cosine(first: float, last: float, steps: int, warmup: int = 0) -> np.ndarray:
    """A value per step: a straight rise from zero to `first`, then half a cosine to `last`."""
    fall = last + (first - last) * (1 + np.cos(np.linspace(0, np.pi, steps - warmup, False))) / 2
    return np.r_[np.linspace(0, first, warmup), fall]
