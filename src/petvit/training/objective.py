"""What the training loop needs of a way of learning."""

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
    scans: tuple[int, ...]  # the bank's rows that are trained on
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
    """Called on a batch, it gives named figures, `loss` among them. Its state is its checkpoint."""

    def __init__(
        self, job: Job, process_group: ProcessGroup, network: Any, copies: int = 1
    ) -> None:
        super().__init__()
        self.network, self.process_group, self.seed = network, process_group, job.seed
        self.normalise = normaliser(network, process_group.device)
        self.dataset = SliceDataset(job.slice_file, job.scans, process_group.device)
        self.share = process_group.share(job.batch_size)
        self.epoch_steps = -(-len(self.dataset) * copies // job.batch_size)
        self.steps = self.epoch_steps * job.epochs
        self._batch_size, self._copies = job.batch_size, copies
        self._dealt = -1, np.empty((0, 0), int)  # an epoch, and each of its steps' pictures

    def numbers(self, step: int) -> np.ndarray:
        """Which of an epoch's pictures this process takes at a step."""
        epoch, at = divmod(step, self.epoch_steps)
        if self._dealt[0] != epoch:
            order = self.deal(self.epoch_steps * self._batch_size, self.rng(0, epoch))
            self._dealt = epoch, order.reshape(self.epoch_steps, -1)
        return self._dealt[1][at, self.share]

    def deal(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """An epoch's pictures. Copies of the bank's slices are numbered on from them."""
        return shuffled(len(self.dataset) * self._copies, length, rng)

    def rng(self, purpose: int, number: int) -> np.random.Generator:
        """Every draw depends only on the seed and the step, so a resumed run repeats it."""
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
        """Follow the new weights, if anything does."""

    def epoch_metrics(self) -> Metrics:
        """More figures at the end of an epoch."""
        return {}

    def stop_reason(self, history: list[Metrics]) -> str | None:
        """Why training must stop, given the figures of every epoch so far."""
        return None

    @abstractmethod
    def result(self) -> torch.nn.Module: ...


def cosine(first: float, last: float, steps: int, warmup: int = 0) -> np.ndarray:
    """A value per step: a straight rise from zero to `first`, then half a cosine to `last`."""
    fall = last + (first - last) * (1 + np.cos(np.linspace(0, np.pi, steps - warmup, False))) / 2
    return np.r_[np.linspace(0, first, warmup), fall]
