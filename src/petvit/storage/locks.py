"""Locks that hold between processes, on any file system."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLease

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
_LEASE_S = 30


@contextmanager
def locked(path: Path, wait: bool) -> Iterator[None]:
    """Hold a lock file. If another process holds it, wait or raise `filelock.Timeout`.

    Lustre, NFS and some mounted drives have no `flock`. There the holder keeps renewing a lease,
    so that the lock of a job that was killed on another node runs out.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            timeout = -1 if wait else 1.2 * _LEASE_S
            lease = SoftFileLease(f"{path}.lease", lease_duration=_LEASE_S, timeout=timeout)
            stack.enter_context(lease)
        yield
