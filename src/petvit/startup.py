"""Start a process quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing(freeze: bool = True) -> Iterator[None]:
    """Importing torch leaves no garbage, but looking for it takes a second then, and one at exit.

    `freeze` saves the later one, and is only for a process that is petvit's own.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if collecting:
            gc.enable()
