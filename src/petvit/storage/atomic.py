"""A write either finishes or leaves the old file as it was."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path. The file or folder written there then takes the place of `path`."""
    new, old = _beside(path), _beside(path)
    try:
        yield new
        if path.is_dir() and new.is_dir():
            path.rename(old)
        new.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
            leftover.unlink(missing_ok=True)
