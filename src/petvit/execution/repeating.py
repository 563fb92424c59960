"""Skip a command whose input and results are as its last run left them."""

from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from petvit.execution.tasks import installation
from petvit.execution.workspace import Workspace
from petvit.storage.cache import key_of, read_arrays, write_arrays
from petvit.storage.files import stamp
from petvit.storage.packing import pack, unpack

_Result = TypeVar("_Result")

_FILE = ".petvit.npz"


class LastRun:
    """The record of the last run in an output folder.

    Args:
        workspace: The output folder, which the caller has claimed.
        sources: Everything that the results depend on, as arrays or values that JSON can hold.
    """

    def __init__(self, workspace: Workspace, *sources: Any) -> None:
        self._workspace, self._path = workspace, workspace.folder / _FILE
        self._key = key_of(installation(), workspace.command, sources)

    def unchanged_result(self) -> Any:
        """That run's result, or None if a source, a written file or a cache entry has changed."""
        if (last := read_arrays(self._path)) and last["key"] == self._key:
            files, entries, state, result = unpack(last, self._workspace.folder)
            if self._state(files, entries) == state:
                self._workspace.say("Nothing has changed since these results were written.")
                return result
        return None

    def record(self, result: _Result) -> _Result:
        """Keep and return a new `result`, once its files are in place."""
        files, entries = [*self._workspace.staging.files], [*self._workspace.cache.used]
        arrays = pack((files, entries, self._state(files, entries), result), self._workspace.folder)
        with suppress(OSError):  # it only saves time
            write_arrays(self._path, arrays | {"key": np.array(self._key)})
        return result

    def _state(self, files: list[str], entries: list[str]) -> str:
        paths = [f"{self._workspace.folder}/{name}" for name in files]
        paths += [f"{self._workspace.cache.folder}/{name}" for name in entries]
        return key_of([*map(stamp, paths)])
