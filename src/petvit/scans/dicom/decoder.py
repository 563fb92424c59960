"""Decode DICOM planes. As a script, it takes jobs on its input and gives arrays on its output.

It imports nothing of petvit's, so that it starts quickly.
"""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.pixels import get_decoder

STARTED = b"decoding\n"


def decode(
    path: str, offset: int | None, syntax: str, index: int, options: dict[str, Any]
) -> np.ndarray:
    """One plane of the pixel data that begin at `offset` in a file."""
    with Path(path).open("rb") as file:
        file.seek(offset or 0)
        return get_decoder(syntax).as_array(file, index=index, raw=True, **options)[0]


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # what a codec prints must not mix with the results
        os.write(2, STARTED)
        pickle.dump([decode(*job) for job in pickle.load(sys.stdin.buffer)], results)
