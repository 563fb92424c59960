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
    """A hash of any arrays and values that JSON can hold, for use as a cache key."""
    text = json.dumps(parts, sort_keys=True, default=lambda a: sha256(a.tobytes()).hexdigest())
    return sha256(text.encode()).hexdigest()[:32]


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an `.npz` file."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays of an `.npz` file, read after their checksums; None if it is absent or damaged."""
    with suppress(Exception):  # a changed byte can raise nearly any error
        content = path.read_bytes()
        archive = zipfile.ZipFile(io.BytesIO(content))
        stated_count = int.from_bytes(content[-12:-10], "little")  # in the zip's last record
        if len(archive.namelist()) == stated_count:
            return {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
    return None


@dataclass(frozen=True)
class Cache:
    """A folder with an `.npz` file of arrays for each key."""

    folder: Path
    used: set[str] = field(default_factory=set)  # the files that this command has needed

    def __contains__(self, key: str) -> bool:
        return (self.folder / f"{key}.npz").exists()

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        """The arrays under a key, or None if the entry is missing or damaged."""
        self.used.add(f"{key}.npz")
        return read_arrays(self.folder / f"{key}.npz")

    def put(self, key: str, arrays: Mapping[str, Any]) -> None:
        write_arrays(self.folder / f"{key}.npz", arrays)

    def array(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """The array under a key, which is computed and stored first if it is missing."""
        if not (arrays := self.get(key)):
            self.put(key, arrays := {"array": compute()})
        return arrays["array"]

    @property
    def training(self) -> Path:
        """The folder of training slices, checkpoints and trained networks."""
        return self.folder / "training"

    def sweep(self) -> None:
        for folder in (self.folder, self.training, *self.training.glob("*/")):
            sweep(folder)
