"""A file, a DICOM folder or a nibabel image becomes a checked `Scan`, or the `Frames` of one."""

import sys
from contextlib import suppress
from importlib import import_module

# pydicom imports GDCM, which takes any folder named `dl` beside the user's script for a module of
# Python 2, and fails. An entry of None hides such a folder for the moment.
if "dl" not in sys.modules:
    sys.modules["dl"] = None  # type: ignore[assignment]
    with suppress(ImportError):
        import_module("gdcm")
    del sys.modules["dl"]
