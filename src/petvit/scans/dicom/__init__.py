"""DICOM, classic and enhanced: files become `series`, `choice` picks one, and `stack` builds it.

Nothing that a header says of the patient leaves this package. Messages name a series by its
number only, since descriptions, paths and pydicom's own errors and warnings can hold names.
"""

import sys
from importlib import import_module

# pydicom imports GDCM, which needs two precautions. If GDCM is the first to load the system's zlib,
# the two mix their functions, and writing a `.gz` file corrupts memory. And it takes any folder
# named `dl` beside the user's script for a module of Python 2, which an entry of None prevents.
import_module("zlib")
if "dl" not in sys.modules:
    sys.modules["dl"] = None  # type: ignore[assignment]
    import_module("pydicom")
    del sys.modules["dl"]
