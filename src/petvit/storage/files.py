"""Write bytes, text and JSON atomically, and tell whether a file has changed."""

import hashlib
import json
import os
import time
from pathlib import Path
from typing import Any

from petvit.storage.atomic import replacing

Stamp = list[int]

_SETTLED_NS = 2 * 10**9  # the coarsest tick of a file system's clock


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def file_hash(path: Path) -> str:
    """The SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: str | Path) -> Stamp:
    """A file's size, inode and times, which change with its content; zeros if it is absent.

    The last is the time of the inode's change, which no program can set back.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (called for millions of files)
    except OSError:
        return [0, 0, 0, 0]
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def is_settled(stamp: Stamp) -> bool:
    """Whether a stamp is old enough that a further change would get a later time."""
    return stamp[-1] < time.time_ns() - _SETTLED_NS
