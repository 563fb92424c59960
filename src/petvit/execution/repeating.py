"""Publish a command's results, or return those of its last run if nothing has changed."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from petvit.execution.tasks import installation
from petvit.execution.workspace import Workspace
from petvit.storage.cache import key_of, read_arrays, write_arrays
from petvit.storage.files import stamp
from petvit.storage.packing import pack, unpack

_Result = TypeVar("_Result")

_LAST = ".petvit.npz"


def once(workspace: Workspace, sources: list[Any], work: Callable[[], _Result]) -> _Result:
    """`work` writes into the draft, and depends on nothing but the `sources`."""
    path, key = workspace.folder / _LAST, key_of(installation(), workspace.command, sources)

    def state(files: list[str], entries: list[str]) -> str:
        paths = [f"{workspace.folder}/{name}" for name in files]
        paths += [f"{workspace.cache.folder}/{name}" for name in entries]
        return key_of([*map(stamp, paths)])

    if (last := read_arrays(path)) and last["key"] == key:
        files, entries, stamps, result = unpack(last, workspace.folder)
        if state(files, entries) == stamps:
            workspace.say("Nothing has changed since these results were written.")
            return result
    with workspace.draft.writing(workspace.inputs):
        result = work()
    files, entries = [*workspace.draft.files], [*workspace.cache.used]
    arrays = pack((files, entries, state(files, entries), result), workspace.folder)
    with suppress(OSError):  # it only saves time
        write_arrays(path, arrays | {"key": np.array(key)})
    return result
