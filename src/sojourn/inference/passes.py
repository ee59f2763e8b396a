"""Passes over the partitions, and tasks side by side. Only here is a scheduler chosen."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from dask import system, threaded

from sojourn.core import progress
from sojourn.core.statistics import Statistics

Partition = Callable[[], Statistics]
Result = TypeVar("Result")

_FAN_IN = 8
_client: ContextVar[Any] = ContextVar("client", default=None)


def fold(
    partitions: Sequence[Partition],
    summarize: Callable[[Statistics], Result],
    combine: Callable[[list[Result]], Result],
    threads: int | None,
) -> Result:
    """Summarize each of one or more partitions, and combine the results.

    They meet in a fixed tree, so few are in memory at once and the threads cannot reorder a sum.
    """
    # A cluster would take a key that it has seen before for the same task.
    name = uuid.uuid4().hex
    tasks: dict[tuple[str, int], Any] = {
        (f"summarize-{name}", index): (partial(_visit, load, summarize),)
        for index, load in enumerate(partitions)
    }
    level = list(tasks)
    while len(level) > 1:
        parents = {
            (f"combine-{name}", len(tasks) + first // _FAN_IN): (
                combine,
                level[first : first + _FAN_IN],
            )
            for first in range(0, len(level), _FAN_IN)
        }
        tasks |= parents
        level = list(parents)
    # One partition gains nothing from a cluster, and may be a sample that is in memory here.
    return _get(tasks, level[:1], threads, remote=len(partitions) > 1)[0]


def side_by_side(
    work: Sequence[Callable[[], Result]], threads: int | None, remote: bool = False
) -> list[Result]:
    """With `remote` they go to the cluster, if any, so they must change nothing in place."""
    if not remote and (len(work) == 1 or threads == 1):
        return [task() for task in work]
    name = f"task-{uuid.uuid4().hex}"
    tasks = {(name, index): (task,) for index, task in enumerate(work)}
    return _get(tasks, list(tasks), threads, remote)


@contextmanager
def on_cluster(scheduler: str | None) -> Iterator[None]:
    """Within this, passes and remote tasks run on the cluster at that address, if any."""
    if not scheduler:
        yield
        return
    from distributed import Client

    with Client(scheduler, set_as_default=False) as client:
        token = _client.set(client)
        try:
            yield
        finally:
            _client.reset(token)


def _get(tasks: dict[Any, Any], keys: list[Any], threads: int | None, remote: bool) -> list[Any]:
    client = _client.get() if remote else None
    threads = threads or system.CPU_COUNT  # Off the main thread, Dask's default ignores quotas.
    return list(
        client.get(tasks, keys) if client else threaded.get(tasks, keys, num_workers=threads)
    )


def _visit(load: Partition, summarize: Callable[[Statistics], Result]) -> Result:
    result = summarize(load())
    progress.advance(1)
    return result
