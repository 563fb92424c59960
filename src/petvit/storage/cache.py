"""Finished work, kept by the content and settings that produced it."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from petvit.storage.atomic import replacing


def key_of(*parts: Any) -> str:
    """A key for any values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write an `.npz` file."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


@dataclass(frozen=True)
class Cache:
    folder: Path

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        """The arrays under a key. A damaged entry fails its checksum and counts as missing."""
        try:
            with (self.folder / f"{key}.npz").open("rb") as file:
                return dict(np.load(file))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None

    def put(self, key: str, arrays: Mapping[str, Any]) -> None:
        write_arrays(self.folder / f"{key}.npz", arrays)
