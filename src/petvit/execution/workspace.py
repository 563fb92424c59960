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
    """A command's output folder, cache, workers and progress. It writes nothing until `claimed`."""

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
        """`given` holds the command's input, of which any paths are protected from overwriting."""
        self.folder, self.command = output_folder(output, command), command
        self.cache = Cache(Path(cache).expanduser().resolve() if cache else self.folder / "cache")
        self.staging, self.inputs = StagingFolder(self.folder), set[Path]()
        self.jobs, self.progress, self.scheduler = cores(jobs), progress, scheduler
        inputs = given if isinstance(given, list | tuple) else [given]
        self.protect(*inputs)

    @contextmanager
    def claimed(self, alone: bool = True) -> Iterator[None]:
        """Lock the output folder, and keep this process within `jobs` threads meanwhile.

        Jobs that only add to the cache may share the folder, and pass `alone=False`.
        """
        with (
            claim(self.folder, self.command, alone),
            threads(self.jobs),
            quiet_libraries(logs=False),
        ):
            self.cache.sweep()
            yield

    def writing(self) -> AbstractContextManager[None]:
        """Files written to `staging` inside this block replace the old results when it ends."""
        return self.staging.writing(self.inputs)

    def protect(self, *inputs: object) -> None:
        """Note input paths that no result may overwrite. Values that are not paths are ignored."""
        self.inputs.update(Path(i).expanduser() for i in inputs if isinstance(i, str | Path))

    def processes(self, calls: int, seconds: float, apart: bool = False) -> closing[Pool]:
        """A pool for `calls` that take about `seconds` in all on one core.

        Short work is done in this process, unless `apart` asks for a worker that may safely die.
        """
        count = min(calls, int(seconds / _STARTING_A_WORKER_S))
        apart = apart or count > 1
        return closing(Processes(max(1, min(self.jobs, count))) if apart else Pool())

    def threads(self, calls: int) -> closing[Pool]:
        """A pool of threads or, with fewer `calls` than cores, one that lets each use them all."""
        return closing(Threads(self.jobs) if calls >= self.jobs > 1 else Pool())

    def cluster(self, calls: int) -> closing[Pool] | None:
        """The user's Dask cluster, or None if there is no scheduler or nothing to do."""
        return closing(Cluster(self.scheduler, self.say)) if calls and self.scheduler else None

    def stage(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return stage(title, total, self.progress)

    def say(self, text: str) -> None:
        if self.progress:
            say(text)
