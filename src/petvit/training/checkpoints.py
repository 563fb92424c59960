"""The whole state of a training run, in one file that is replaced atomically."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from petvit.storage.atomic import replacing
from petvit.training.objective import Metrics, Objective


@dataclass
class Progress:
    step: int = 0
    history: list[Metrics] = field(default_factory=list)  # a row per finished epoch
    sums: Metrics = field(default_factory=dict)  # over the present epoch's steps
    scaler: dict[str, Any] = field(default_factory=dict)


def save_checkpoint(
    path: Path, objective: Objective, optimizer: torch.optim.Optimizer, progress: Progress
) -> None:
    tensors = {f"objective/{name}": tensor for name, tensor in objective.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": tensor for name, tensor in state.items()}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(asdict(progress))
    with replacing(path) as temporary, disk_errors():
        save_file(tensors, temporary, {"progress": text, "crc32": _checksum(text, tensors)})


def load_checkpoint(path: Path, objective: Objective, optimizer: torch.optim.Optimizer) -> Progress:
    """Restore the objective and optimiser. Without a valid checkpoint, progress is at step 0."""
    parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            text, stated = file.metadata()["progress"], file.metadata().get("crc32")
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (FileNotFoundError, KeyError, SafetensorError):
        return Progress()
    if stated and stated != _checksum(text, tensors):
        return Progress()
    for key, tensor in tensors.items():
        part, name = key.split("/")
        parts[part][name] = tensor
    objective.load_state_dict(parts.pop("objective"))
    state = {int(number): own for number, own in parts.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return Progress(**json.loads(text))


@contextmanager
def disk_errors() -> Iterator[None]:
    """Turn safetensors' own error, as for a full disk, into an `OSError`."""
    try:
        yield
    except SafetensorError as error:
        number = re.search(r"os error (\d+)", str(error))
        raise OSError(int(number[1]) if number else 0, str(error)) from error


def _checksum(text: str, tensors: dict[str, torch.Tensor]) -> str:
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        content = tensor.detach().reshape(-1).view(torch.uint8).numpy().data
        total = zlib.crc32(content, zlib.crc32(name.encode(), total))
    return str(total)
