"""Where a network runs, and in which precision."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from petvit.errors import PetvitError


def choose_device(name: str = "auto") -> torch.device:
    """Return the device of this `name`, if it works. `auto` is a CUDA GPU, or else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.ones(1, device=name).add(1).nonzero().device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:160]
        raise PetvitError(f"cannot use the device {name!r} ({cause}); try --device cpu") from error


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the `device` has it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def training_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest precision for training, which is float16 on a GPU without bfloat16."""
    fastest = fastest_dtype(device)
    return torch.float16 if device.type == "cuda" and fastest == torch.float32 else fastest


def autocast(device: torch.device, dtype: torch.dtype | None = None) -> torch.autocast:
    """Return a context for mixed precision on a `device`, by default in its `training_dtype`."""
    dtype = dtype or training_dtype(device)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


@cache
def compiled(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """Compile a `function` for a GPU. If that fails, as without a C compiler, it runs as it is."""
    if device.type != "cuda":
        return function
    fast = torch.compile(function, dynamic=False)
    return torch._dynamo.config.patch(suppress_errors=True)(fast)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy an `array` to a `device` without waiting, so that the next step can be prepared."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
