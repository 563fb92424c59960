"""The whole state of a training run, in one file that is replaced atomically."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from petvit.storage.atomic import replacing
from petvit.training.objective import Figures, Objective


@dataclass
class Progress:
    step: int = 0
    history: list[Figures] = field(default_factory=list)  # a row per finished epoch
    sums: Figures = field(default_factory=dict)  # over the present epoch's steps
    scaler: dict[str, Any] = field(default_factory=dict)


def save_checkpoint(
    path: Path, objective: Objective, optimizer: torch.optim.Optimizer, progress: Progress
) -> None:
    tensors = {f"objective/{name}": tensor for name, tensor in objective.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": tensor for name, tensor in state.items()}
    with replacing(path) as temporary:
        contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(contiguous, temporary, {"progress": json.dumps(asdict(progress))})


def load_checkpoint(path: Path, objective: Objective, optimizer: torch.optim.Optimizer) -> Progress:
    """Restore the state. Without a readable checkpoint, training starts from its first step."""
    parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            progress = Progress(**json.loads(file.metadata()["progress"]))
            for key in file.keys():  # noqa: SIM118
                part, name = key.split("/")
                parts[part][name] = file.get_tensor(key)
    except (FileNotFoundError, SafetensorError):
        return Progress()
    objective.load_state_dict(parts.pop("objective"))
    state = {int(number): tensors for number, tensors in parts.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return progress
