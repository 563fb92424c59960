"""Start a process quickly."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing(freeze: bool = True) -> Iterator[None]:
    """Importing torch leaves no garbage, but looking for it takes a second then, and one at exit.

    `freeze` saves the later one, and is only for a process that is petvit's own.
    """
    # In a notebook, a library that petvit imports would warn of a progress bar that is not used.
    warnings.filterwarnings("ignore", "IProgress not found")
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if collecting:
            gc.enable()
