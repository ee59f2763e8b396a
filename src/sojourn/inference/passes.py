"""Passes over partitions of users, and independent tasks, run in parallel by Dask.

A pass loads each partition once and reduces it to a small result. Only here is a scheduler chosen.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import numpy as np
from dask import system, threaded

from sojourn.core import progress
from sojourn.core.arrays import Ints
from sojourn.core.statistics import Statistics

Partition = Callable[[], Statistics]
"""Loads the statistics of some users. It may be called many times, on any worker."""
Loaded = TypeVar("Loaded")
Result = TypeVar("Result")

_FAN_IN = 8
_client: ContextVar[Any] = ContextVar("client", default=None)


def fold(
    partitions: Sequence[Callable[[], Loaded]],
    summarize: Callable[[Loaded], Result],
    combine: Callable[[list[Result]], Result],
    threads: int | None,
) -> Result:
    """Summarize each of one or more partitions, and combine the results.

    They meet in a fixed tree, so few are in memory at once and the threads cannot reorder a sum.
    `combine` must accept its own results, and is not called for a single partition. With `threads`
    as None, every available core is used.
    """
    # A cluster would take a key that it has seen before for the same task.
    name = uuid.uuid4().hex
    tasks: dict[tuple[str, int], Any] = {
        (f"summarize-{name}", index): (partial(_summarize_partition, load, summarize),)
        for index, load in enumerate(partitions)
    }
    level = list(tasks)
    while len(level) > 1:
        parents = []
        for first in range(0, len(level), _FAN_IN):
            key = (f"combine-{name}", len(tasks))
            tasks[key] = (combine, level[first : first + _FAN_IN])
            parents.append(key)
        level = parents
    # One partition gains nothing from a cluster, and may be a sample that is in memory here.
    return _compute(tasks, level[:1], threads, remote=len(partitions) > 1)[0]


def count_moves(partitions: Sequence[Partition], threads: int | None) -> Ints:
    """(states, states): the counts of all the users whom the `partitions` load."""
    add = partial(np.sum, axis=0)
    return fold(partitions, lambda users: add(users.counts), add, threads)


def run_in_parallel(
    work: Sequence[Callable[[], Result]], threads: int | None, remote: bool = False
) -> list[Result]:
    """Run independent tasks on threads, and return their results in order.

    With `remote` they go to the cluster, if there is one, so they must change nothing in place.
    """
    if not remote and (len(work) == 1 or threads == 1):
        return [task() for task in work]
    name = f"task-{uuid.uuid4().hex}"
    tasks = {(name, index): (task,) for index, task in enumerate(work)}
    return _compute(tasks, list(tasks), threads, remote)


@contextmanager
def on_cluster(scheduler: str | None) -> Iterator[None]:
    """Within this context, run passes and remote tasks on the cluster at that address, if any."""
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


def _compute(
    tasks: dict[Any, Any], keys: list[Any], threads: int | None, remote: bool
) -> list[Any]:
    """Compute some keys of a Dask graph: on the cluster if allowed and present, else on threads."""
    client = _client.get() if remote else None
    threads = threads or system.CPU_COUNT  # Off the main thread, Dask's default ignores quotas.
    return list(
        client.get(tasks, keys) if client else threaded.get(tasks, keys, num_workers=threads)
    )


def _summarize_partition(
    load: Callable[[], Loaded], summarize: Callable[[Loaded], Result]
) -> Result:
    result = summarize(load())
    progress.advance(1)
    return result
