"""Start petvit and Dask as a user would, on loopback only."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import nibabel as nib
import psutil


def start(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "petvit", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(command, start_new_session=True, **pipes, **options)


def finish(process):
    """Its exit status and its messages, of which none is a traceback."""
    said = process.communicate(timeout=600)[1]
    assert "Traceback" not in said, said
    return process.returncode, said


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def entries(output):
    return list(output.glob("cache/*.npz"))


def contents(folder):
    """Of every result."""
    files = (file for file in folder.rglob("[!.]*") if file.is_file())
    return {file: file.read_bytes() for file in files if file.parent.name != "cache"}


class Fatal:
    def __reduce__(self):
        return os._exit, (9,)


def fatal_scan(path):
    """It ends any process that it is sent to."""
    image = nib.load(path)
    image.extra["fatal"] = Fatal()
    return image


@contextmanager
def dask_cluster(folder, threads):
    """Yields the address, the scheduler, and a worker for each number of threads."""
    file, started = folder / "scheduler.json", []

    def dask(*arguments):
        common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *common, "--scheduler-file", file]
        started.append(psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        dask("scheduler", "--port", "0")
        until(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        for count in threads:
            dask("worker", "--nthreads", str(count), "--memory-limit", "0")
        yield json.loads(file.read_text())["address"], *started
    finally:
        for process in started:
            kill(process)


def kill(process):
    if process.poll() is None:
        for member in [process, *process.children(recursive=True)]:
            if member.is_running():
                member.kill()
        process.wait()
