"""What runs in another process. A Dask scheduler imports this too, so it stays light."""

import hashlib
import logging
import os
import pickle
import signal
import threading
import time
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from petvit.errors import PetvitError
from petvit.startup import importing, quiet_libraries


@cache
def installation() -> str:
    """A hash of petvit's own code, which can change while its version number does not."""
    package = Path(__file__).parents[1]
    files = [f for f in package.rglob("*") if f.suffix in (".py", ".toml", ".html", ".js", ".css")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def perform(caller: str, call: bytes) -> Any:
    """Run a pickled call in a worker, on one thread so that every worker gives the same result.

    `caller` is the `installation` of the process that sent the call.
    """
    if caller != installation():
        raise PetvitError("a worker has another version of petvit; install the same one everywhere")
    function, arguments = pickle.loads(call)
    import torch
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    torch.set_num_threads(1)
    with quiet_libraries(logs=False):
        return function(*arguments)


def serve(parent: int) -> None:
    """Set up a worker process, which ignores Ctrl-C and exits if its `parent` process is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable(logging.WARNING)
    with quiet_libraries(), importing():
        import_module("torch")
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
