"""Where and how a command works, as opposed to what it computes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from petvit.storage.cache import Cache
from petvit.storage.folders import claim
from petvit.workflows.parallel import cores
from petvit.workflows.progress import say, stage


@dataclass(frozen=True)
class Workspace:
    folder: Path
    cache: Cache
    jobs: int
    progress: bool

    def stage(self, title: str, total: int) -> AbstractContextManager[Callable[[], None]]:
        return stage(title, total, self.progress)

    def say(self, text: str) -> None:
        if self.progress:
            say(text)


@contextmanager
def workspace(
    output: str | Path,
    command: str,
    *,
    jobs: int | None,
    progress: bool,
    cache: str | Path | None = None,
    after: str | None = None,
    alone: bool = True,
) -> Iterator[Workspace]:
    """Claim the output folder, and keep this process within `jobs` threads meanwhile."""
    count, threads = cores(jobs), torch.get_num_threads()
    with claim(output, command, after, alone) as folder, threadpool_limits(count):
        torch.set_num_threads(min(count, threads))
        try:
            store = Path(cache).expanduser().resolve() if cache else folder / "cache"
            yield Workspace(folder, Cache(store), count, progress)
        finally:
            torch.set_num_threads(threads)
