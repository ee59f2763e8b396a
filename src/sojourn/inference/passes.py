"""Passes over the partitions, and tasks side by side. Only here is a scheduler chosen."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from dask import threaded

from sojourn.core import progress
from sojourn.core.statistics import Statistics

Partition = Callable[[], Statistics]
Result = TypeVar("Result")

_FAN_IN = 8


def fold(
    partitions: Sequence[Partition],
    summarize: Callable[[Statistics], Result],
    combine: Callable[[list[Result]], Result],
    threads: int | None,
) -> Result:
    """Summarize each of one or more partitions, and combine the results.

    They meet in a fixed tree, so few are in memory at once and the threads cannot reorder a sum.
    """
    tasks: dict[tuple[str, int], Any] = {
        ("summarize", index): (partial(_visit, load, summarize),)
        for index, load in enumerate(partitions)
    }
    level = list(tasks)
    while len(level) > 1:
        parents = {
            ("combine", len(tasks) + first // _FAN_IN): (combine, level[first : first + _FAN_IN])
            for first in range(0, len(level), _FAN_IN)
        }
        tasks |= parents
        level = list(parents)
    return threaded.get(tasks, level[0], num_workers=threads)


def side_by_side(work: Sequence[Callable[[], Result]], threads: int | None) -> list[Result]:
    tasks = {("task", index): (task,) for index, task in enumerate(work)}
    return list(threaded.get(tasks, list(tasks), num_workers=threads))


def _visit(load: Partition, summarize: Callable[[Statistics], Result]) -> Result:
    result = summarize(load())
    progress.advance(1)
    return result
