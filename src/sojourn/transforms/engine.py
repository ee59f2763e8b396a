"""How work is spread: over shards by Beam, and within a shard over threads.

Only descriptions of files cross a shuffle, and pipelines stay linear, with counters as ordinary
data, because that is what every runner supports.
"""

import logging
import operator
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import reduce
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from sojourn.core.errors import SojournError

Item = TypeVar("Item")
Result = TypeVar("Result")


def run_pipeline(elements: Sequence[Any], transform: beam.PTransform) -> None:
    """Apply a transform in this process. It opens no port, unlike Beam's default runner."""
    log = logging.getLogger("apache_beam.runners.common")
    log.addFilter(_is_unexpected)
    try:
        with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
            _ = pipeline | beam.Impulse() | beam.FlatMap(lambda _: elements) | transform
    except SojournError as error:
        raise type(error)(re.sub(r" \[while running '.*'\]$", "", str(error))) from None
    finally:
        log.removeFilter(_is_unexpected)


def _is_unexpected(record: logging.LogRecord) -> bool:
    return not isinstance(record.msg, SojournError | OSError)


def map_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None
) -> Iterator[Result]:
    """Results in order, with few held at once. After a failure, no further item is started."""
    threads = threads or available_cores()
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Gather(beam.PTransform):
    """Collect elements into lists, one per value of `key`."""

    def __init__(self, key: Callable[[Any], int] = lambda _: 0) -> None:
        super().__init__()
        self.key = key

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        key = self.key
        return (
            elements
            | "Key" >> beam.Map(lambda element: (key(element), element))
            | beam.GroupByKey()
            | "List" >> beam.Map(lambda group: list(group[1]))
        )


class SumOverBuckets(beam.PTransform):
    """For one task: `task.finish(sum(task.work(bucket) for bucket in range(task.buckets)))`."""

    def __init__(self, shards: int, threads: int | None) -> None:
        super().__init__()
        self.shards, self.threads = shards, threads

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        return (
            tasks
            | beam.FlatMap(_deal, self.shards)
            | "Spread" >> Gather(operator.itemgetter(0))
            | beam.Map(_work, self.shards, self.threads)
            | "Collect" >> Gather()
            | beam.Map(_finish)
        )


def _deal(task: Any, shards: int) -> list[Any]:
    return [(shard, task) for shard in range(min(shards, task.buckets))]


def _work(group: list[Any], shards: int, threads: int | None) -> Any:
    [(shard, task)] = group
    results = map_threads(task.work, range(shard, task.buckets, shards), threads)
    return shard, task, reduce(operator.add, results)


def _finish(parts: list[Any]) -> Any:
    _, tasks, sums = zip(*sorted(parts, key=operator.itemgetter(0)), strict=True)
    return tasks[0].finish(reduce(operator.add, sums))
