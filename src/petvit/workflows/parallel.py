"""Spread per-scan work over processes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config

from petvit.errors import PetvitError

_Result = TypeVar("_Result")

_STARTING_A_WORKER_S = 4.8


def cores(jobs: int | None) -> int:
    """The cores to use: `jobs`, or all that this process may have."""
    if jobs is not None and jobs < 1:
        raise PetvitError(f"jobs is {jobs}; give 1 or more")
    return jobs or cpu_count()


def each(
    function: Callable[..., _Result],
    calls: Sequence[tuple[Any, ...]],
    jobs: int,
    seconds: float = 0.6,
) -> Iterator[_Result]:
    """The result of each call, in order, each taking about `seconds`. A worker has one thread."""
    workers = max(1, min(jobs, int(len(calls) * seconds / _STARTING_A_WORKER_S)))
    # Idle workers exit soon, to free their memory for the network. One that exits just as more work
    # arrives is replaced and nothing is lost, so joblib's warning about it would only alarm.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    with parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=2):
        pool = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    try:
        yield from pool(delayed(function)(*call) for call in calls)
    except BrokenProcessPool as error:
        raise PetvitError(
            "a worker was killed, most likely for lack of memory; finished scans are kept, so "
            "repeat the command with fewer --jobs"
        ) from error
