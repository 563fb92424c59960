"""Run calls in a pool, and carry on when one of its workers dies."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from petvit.errors import PetvitError
from petvit.execution.pools import Pool

_Name = TypeVar("_Name")
_Result = TypeVar("_Result")

_MOST_DEATHS_IN_A_ROW = 3


@dataclass(frozen=True)
class Died:
    """Stands in for the result of a call that killed its worker even when it ran alone."""

    reason = "a worker died on it twice, most likely for lack of memory; give each worker more"


def each(
    function: Callable[..., _Result],
    calls: Iterable[tuple[_Name, tuple[Any, ...]]],
    pool: Pool,
    say: Callable[[str], None],
) -> Iterator[tuple[_Name, _Result | Died]]:
    """Yield the name and result of each call, in the order in which they finish.

    `calls` are pairs of a name and the arguments for `function`, and are drawn only as workers need
    them. Calls whose worker died are repeated one at a time at the end, which `say` tells the user.
    """
    waiting, suspects = iter(calls), list[tuple[_Name, tuple[Any, ...]]]()
    running: dict[Future[Any], tuple[_Name, tuple[Any, ...]]] = {}
    while True:
        for call in islice(waiting, max(0, pool.width() - len(running))):
            running[pool.submit(function, call[1])] = call
        if not running:
            break
        for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
            call = running.pop(future)
            try:
                yield call[0], pool.result(future)
            except pool.deaths:
                if not suspects:
                    say("A worker died. Its scans will be tried again, one at a time.")
                suspects.append(call)
    deaths = 0
    for name, arguments in suspects:
        try:
            result, deaths = pool.result(pool.submit(function, arguments)), 0
        except pool.deaths as error:
            result, deaths = Died(), deaths + 1
            if deaths == _MOST_DEATHS_IN_A_ROW:
                raise PetvitError(
                    "workers die on one scan after another, most likely for lack of memory; "
                    "finished scans are kept, so repeat the command with more"
                ) from error
        yield name, result


def in_order(
    function: Callable[[_Name], _Result], items: Iterable[_Name], pool: Pool
) -> Iterator[_Result]:
    """Yield `function(item)` for each item in order, with only a few results held at a time.

    The `pool` must be in this process, since dead workers are not handled.
    """
    running: list[Future[_Result]] = []
    for item in items:
        running.append(pool.submit(function, (item,)))
        if len(running) >= pool.width():
            yield running.pop(0).result()
    yield from map(Future.result, running)
