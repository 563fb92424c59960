"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

_LOG_EVERY_S = 15


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def stage(title: str, total: int, show: bool) -> Iterator[Callable[[], None]]:
    """Show the progress of `total` steps, if `show`. Yields a function to call after each step."""
    console = Console(stderr=True, quiet=not show or not total)
    columns = title.ljust(16), BarColumn(), MofNCompleteColumn()
    remaining = TimeRemainingColumn(elapsed_when_finished=True)
    label = "{task.fields[clock]}"
    live = bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
    with Progress(
        *columns, remaining, label, console=console, disable=console.quiet or not live
    ) as bar:
        task = bar.add_task(title, total=total, clock="remaining")
        done, start = 0, time.monotonic()
        logged = start - _LOG_EVERY_S + 1

        def advance() -> None:
            nonlocal done, logged
            done, now = done + 1, time.monotonic()
            bar.update(task, advance=1, clock="remaining" if done < total else "")
            if live or console.quiet:
                return
            is_due = now - logged >= max(_LOG_EVERY_S, (now - start) / 10)
            if done == total:
                say(f"{title}: {done}/{total} in {timedelta(seconds=round(now - start))}")
            elif is_due and done >= min(20, total / 10):  # fewer steps give a poor estimate
                seconds = round((now - start) / done * (total - done))
                say(f"{title}: {done}/{total}, {timedelta(seconds=seconds)} remaining")
                logged = now

        yield advance
