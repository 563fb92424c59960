"""A command's new results, which replace the old ones only once all have been written."""

import errno
import filecmp
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from petvit.errors import PetvitError
from petvit.storage.files import stamp, write_text

_STAGING, _LEDGER = ".petvit.draft", ".petvit.json"


class StagingFolder:
    """A hidden folder in which `staging / name` is written, to become `folder / name` later.

    Only those files and retired ones are touched, so what a user has put beside them stays.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder, folder / _STAGING
        self.files: dict[str, str] = {}  # each result's name, with the key of its source if any
        self._retired: set[str] = set()

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    def keeps(self, key: str, *names: str) -> bool:
        """Whether the old files of these `names` were made from `key`, and are unchanged.

        If so they stay as results; otherwise the caller must write them.
        """
        self.files |= dict.fromkeys(names, key)
        return all(self._ledger.get(name) == [key, stamp(self.folder / name)] for name in names)

    def retire(self, *names: str) -> None:
        """Remove these old results, unless they are written or kept."""
        self._retired.update(names)

    def retire_like(self, folder: str, pattern: str) -> None:
        """Retire the old files in a subfolder whose whole names match a regular expression."""
        names = [path.name for path in (self.folder / folder).glob("*")]
        self.retire(*(f"{folder}/{name}" for name in names if re.fullmatch(pattern, name)))

    @contextmanager
    def writing(self, inputs: Collection[Path]) -> Iterator[None]:
        """Move what is written inside this block into place at its end, unless it raises.

        The caller must hold the folder's lock. Overwriting any of the `inputs` is an error.
        """
        shutil.rmtree(self.root, ignore_errors=True)  # a killed job may have left one
        try:
            self.root.mkdir()
            yield
            self._commit(inputs)
        finally:
            shutil.rmtree(self.root, ignore_errors=True)

    def _commit(self, inputs: Collection[Path]) -> None:
        written = {
            Path(parent, name).relative_to(self.root).as_posix()
            for parent, _, names in os.walk(self.root)
            for name in names
        }
        self.files = dict.fromkeys(written, "") | self.files
        stale = [name for name in self._retired - {*self.files} if (self.folder / name).is_file()]
        for path in (path.resolve() for path in inputs):
            name = path.is_relative_to(self.folder) and path.relative_to(self.folder).as_posix()
            if name in stale or (name in written and not filecmp.cmp(path, self / name, False)):
                raise PetvitError(
                    f"the output would overwrite the input {path}; give another folder"
                )
        # The report goes last, so a new one shows that all is new.
        moves = sorted(
            _moves(self.root, self.folder), key=lambda move: move[0].name == "report.html"
        )
        for parent in {old.parent for _, old in moves} | {(self.folder / n).parent for n in stale}:
            if not os.access(parent, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(parent))
        try:
            self._replace(stale, moves)
        except KeyboardInterrupt:  # too late to keep the old results
            self._replace(stale, moves)
        ledger = {name: [key, stamp(self.folder / name)] for name, key in self.files.items() if key}
        with suppress(OSError):  # without the ledger, files are only written again
            write_text(self.folder / _LEDGER, json.dumps(ledger))

    def _replace(self, stale: list[str], moves: list[tuple[Path, Path]]) -> None:
        for name in stale:
            (self.folder / name).unlink(missing_ok=True)
        for new, old in moves:
            if new.exists():
                shutil.move(new, old)

    @cached_property
    def _ledger(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / _LEDGER).read_bytes()))
        return {}


def _moves(new: Path, old: Path) -> Iterator[tuple[Path, Path]]:
    """The renames that merge a new file or folder into the old one."""
    if not old.exists() or (new.is_file() and old.is_file()):
        yield new, old
    elif new.is_dir() and old.is_dir():
        for part in new.iterdir():
            yield from _moves(part, old / part.name)
    else:
        raise PetvitError(f"petvit did not make {old}, which is in the way of a result; move it")
