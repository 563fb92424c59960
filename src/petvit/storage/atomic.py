"""A write either finishes or leaves the old file as it was."""

import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")
_ABANDONED_AFTER_S = 6 * 3600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path. The file or folder written there then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield new
        if new.is_dir():  # only the cache holds such folders, and only a damaged one is replaced
            shutil.rmtree(path, ignore_errors=True)
        new.replace(path)
    except BaseException as error:
        _remove(new)
        if isinstance(error, OSError):
            error.filename = str(path)
        raise


def is_partial(path: Path) -> bool:
    return bool(_PARTIAL.fullmatch(path.name))


def sweep(folder: Path) -> None:
    """Remove the partial files of killed jobs, but no recent one, which may still be written to."""
    for path in filter(is_partial, folder.glob(".*.partial")):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                _remove(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
