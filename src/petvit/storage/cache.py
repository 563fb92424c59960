"""Finished work, kept by the content and settings that produced it."""

import io
import json
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from petvit.storage.atomic import replacing, sweep


def key_of(*parts: Any) -> str:
    """A key for arrays, and any values that JSON can hold."""
    text = json.dumps(parts, sort_keys=True, default=lambda a: sha256(a.tobytes()).hexdigest())
    return sha256(text.encode()).hexdigest()[:32]


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an `.npz` file."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """None if the file is absent or damaged. No array is parsed before its checksum is."""
    with suppress(Exception):  # a changed byte can raise nearly any error
        content = path.read_bytes()
        archive, listed = zipfile.ZipFile(io.BytesIO(content)), content[-12:-10]
        if len(archive.namelist()) == int.from_bytes(listed, "little"):
            return {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
    return None


@dataclass(frozen=True)
class Cache:
    folder: Path
    used: set[str] = field(default_factory=set)  # the files that this command has needed

    def __contains__(self, key: str) -> bool:
        return (self.folder / f"{key}.npz").exists()

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        """A damaged entry counts as missing."""
        self.used.add(f"{key}.npz")
        return read_arrays(self.folder / f"{key}.npz")

    def put(self, key: str, arrays: Mapping[str, Any]) -> None:
        write_arrays(self.folder / f"{key}.npz", arrays)

    def array(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Computed and kept, unless it is there."""
        if not (arrays := self.get(key)):
            self.put(key, arrays := {"array": compute()})
        return arrays["array"]

    @property
    def training(self) -> Path:
        """For slices, checkpoints and trained networks."""
        return self.folder / "training"

    def sweep(self) -> None:
        for folder in (self.folder, self.training, *self.training.glob("*/")):
            sweep(folder)
