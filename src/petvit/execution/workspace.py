"""Where and how a command works, as opposed to what it computes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from petvit.execution.pools import Cluster, Pool, Processes, Scheduler, Threads, cores, threads
from petvit.execution.progress import say, stage
from petvit.startup import quiet_libraries
from petvit.storage.cache import Cache
from petvit.storage.folders import claim, output_folder
from petvit.storage.staging import StagingFolder

_STARTING_A_WORKER_S = 2.5


class Workspace:
    """Nothing is written until it is `claimed`."""

    def __init__(
        self,
        output: str | Path,
        command: str,
        jobs: int | None,
        progress: bool,
        cache: str | Path | None = None,
        scheduler: Scheduler = None,
        given: object = None,
    ) -> None:
        """`given` is the command's input: a table, or anything else."""
        self.folder, self.command = output_folder(output, command), command
        self.cache = Cache(Path(cache).expanduser().resolve() if cache else self.folder / "cache")
        self.staging, self.inputs = StagingFolder(self.folder), set[Path]()
        self.jobs, self.progress, self.scheduler = cores(jobs), progress, scheduler
        self.protect(*given if isinstance(given, list | tuple) else [given])

    @contextmanager
    def claimed(self, alone: bool = True) -> Iterator[None]:
        """Hold the output folder, and keep this process within `jobs` threads meanwhile."""
        with (
            claim(self.folder, self.command, alone),
            threads(self.jobs),
            quiet_libraries(logs=False),
        ):
            self.cache.sweep()
            yield

    def writing(self) -> AbstractContextManager[None]:
        """What is written to the `staging` inside this replaces the old results, all at its end."""
        return self.staging.writing(self.inputs)

    def protect(self, *inputs: object) -> None:
        """No result may replace any of these that is a file."""
        self.inputs.update(Path(i).expanduser() for i in inputs if isinstance(i, str | Path))

    def processes(self, calls: int, seconds: float, apart: bool = False) -> closing[Pool]:
        """For calls that take about `seconds` in all. With `apart`, never in this process."""
        count = min(calls, int(seconds / _STARTING_A_WORKER_S))
        apart = apart or count > 1
        return closing(Processes(max(1, min(self.jobs, count))) if apart else Pool())

    def threads(self, calls: int) -> closing[Pool]:
        """With fewer calls than cores, each call had better use them all."""
        return closing(Threads(self.jobs) if calls >= self.jobs > 1 else Pool())

    def cluster(self, calls: int) -> closing[Pool] | None:
        return closing(Cluster(self.scheduler, self.say)) if calls and self.scheduler else None

    def stage(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return stage(title, total, self.progress)

    def say(self, text: str) -> None:
        if self.progress:
            say(text)
