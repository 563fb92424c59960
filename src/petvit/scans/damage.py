"""Tell a damaged file from a bug in petvit, and keep the libraries that parse files quiet."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

from petvit.errors import ScanError

DAMAGED = "damaged or cut short; copy or download it again"

_SILENCE = RLock()  # so that one thread does not restore logging while another reads
_LOGGERS = ("pydicom", "pydicom.pixels.utils", "pydicom.pixels.decoders.base", "nibabel.global")


@contextmanager
def parsing(subject: str = "the file") -> Iterator[None]:
    """Wrap a library's call on a file's bytes, where any error means that the file is damaged.

    None of petvit's own logic belongs inside. The error's text is left out: it may name a patient.
    """
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception:
        raise ScanError(f"{subject} is {DAMAGED}") from None


@contextmanager
def reasons() -> Iterator[None]:
    """Turn the file system's errors into reasons, without the path, which may name a patient."""
    try:
        yield
    except PermissionError:
        raise ScanError("there is no permission to read it") from None
    except OSError as error:
        raise ScanError(f"it cannot be read ({error.strerror or 'no cause is given'})") from None


@contextmanager
def readable() -> Iterator[None]:
    """Wrap any reading of a scan: apply `reasons`, and silence libraries, which quote headers.

    Silencing affects the whole process, so only one thread at a time may be inside.
    """
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    with reasons(), _SILENCE, warnings.catch_warnings(action="ignore"):
        before = [logger.disabled for logger in loggers]
        for logger in loggers:
            logger.disabled = True
        try:
            yield
        finally:
            for logger, disabled in zip(loggers, before, strict=True):
                logger.disabled = disabled
