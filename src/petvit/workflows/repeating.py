"""Publish a command's results, or return those of its last run if nothing has changed."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from petvit.storage.cache import key_of, read_arrays, write_arrays
from petvit.storage.files import stamp
from petvit.storage.packing import pack, unpack
from petvit.workflows.tasks import installation
from petvit.workflows.workspace import Workspace

_Result = TypeVar("_Result")

_LAST = ".petvit.npz"


def once(space: Workspace, sources: list[Any], work: Callable[[], _Result]) -> _Result:
    """`work` writes into the draft, and depends on nothing but the `sources`."""
    path, key = space.folder / _LAST, key_of(installation(), space.command, sources)

    def state(files: list[str], entries: list[str]) -> str:
        paths = [f"{space.folder}/{name}" for name in files]
        paths += [f"{space.cache.folder}/{name}" for name in entries]
        return key_of([*map(stamp, paths)])

    if (last := read_arrays(path)) and last["key"] == key:
        files, entries, stamps, result = unpack(last, space.folder)
        if state(files, entries) == stamps:
            space.say("Nothing has changed since these results were written.")
            return result
    with space.draft.writing(space.inputs):
        result = work()
    files, entries = [*space.draft.files], [*space.cache.used]
    arrays = pack((files, entries, state(files, entries), result), space.folder)
    with suppress(OSError):  # it only saves time
        write_arrays(path, arrays | {"key": np.array(key)})
    return result
