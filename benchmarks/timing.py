"""Time commands and calls."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil


def command(*arguments, status=0):
    """Seconds for a cold `petvit` command, and the peak GB of all its processes together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "petvit", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    while True:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        with suppress(psutil.TimeoutExpired):
            assert process.wait(0.05) == status
            return time.perf_counter() - start, peak / 1e9


def timed(function, argument):
    start = time.perf_counter()
    result = function(argument)
    return time.perf_counter() - start, result
