"""How work is spread: over shards by Beam, and within a shard over threads.

Only descriptions of files cross a shuffle, and pipelines stay linear, with counters as ordinary
data, because that is what every runner supports.
"""

import logging
import operator
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from sojourn.core.errors import ConfigError, SojournError
from sojourn.core.sections import Engine
from sojourn.core.threads import map_threads

Pairs = Iterable[tuple[int, Any]]
Step = Callable[[list[Any]], Pairs]

_SHARDS = 16
_waiting: dict[str, Sequence[Any]] = {}
"""The elements of local pipelines. In a closure, Beam would pickle and compress them thrice."""
_EXPECTED = (SojournError, OSError)


def run_pipeline(
    elements: Sequence[Any], transform: Callable[[int], beam.PTransform], engine: Engine
) -> None:
    """Apply `transform(shards)` here, on a Dask cluster, or where Beam's options say."""
    if not engine.scheduler and not engine.beam:
        return _run_here(elements, transform(engine.shards or 1))
    shards, options, runner = engine.shards or _SHARDS, list(engine.beam), None
    if engine.scheduler:
        from apache_beam.runners.dask.dask_runner import DaskRunner

        # Without partitions, that runner does everything in one task.
        options += [f"--dask_client_address={engine.scheduler}", f"--dask_npartitions={shards}"]
        runner = DaskRunner()
    elif not any(option.startswith("--runner") for option in options):
        raise ConfigError("[engine].beam names no --runner. Add one, or set [engine].scheduler.")
    pipeline = beam.Pipeline(runner, PipelineOptions(options, pipeline_type_check=False))
    _ = pipeline | beam.Create([*elements, *[None] * (shards - len(elements))]) | transform(shards)
    result = pipeline.run()
    try:
        result.wait_until_finish()
    finally:
        if engine.scheduler:
            result.client.close()
    return None


def _run_here(elements: Sequence[Any], transform: beam.PTransform) -> None:
    """It opens no port, unlike Beam's default runner."""
    log = logging.getLogger("apache_beam.runners.common")
    log.addFilter(_is_a_fault)
    _waiting[key := uuid.uuid4().hex] = elements
    try:
        options = PipelineOptions([], pipeline_type_check=False)
        with beam.Pipeline(FnApiRunner(), options) as pipeline:
            _ = pipeline | beam.Impulse() | beam.FlatMap(_fetch, key) | transform
    except Exception as error:
        # Beam raises a reworded copy of what a step raised.
        if isinstance(error.__context__, _EXPECTED):
            raise error.__context__ from None
        raise
    finally:
        del _waiting[key]
        log.removeFilter(_is_a_fault)


def _fetch(_: bytes, key: Any) -> Any:
    return _waiting[key]


def _is_a_fault(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], _EXPECTED))


class Rounds(beam.PTransform):
    """Apply steps in turn, with a shuffle between them.

    A step takes a list of elements and yields (shard, element) pairs; the elements of one shard are
    the next step's list. The first step gets one element at a time, None aside, and the last one's
    are the output. With one shard, no shuffle is needed after the first.
    """

    def __init__(self, steps: Sequence[Step], shards: int) -> None:
        super().__init__()
        self.steps, self.shards = steps, shards

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        first, *rest = self.steps
        rounds = [rest] if self.shards == 1 else [[step] for step in rest]
        elements |= "Round 0" >> beam.FlatMap(lambda it: () if it is None else first([it]))
        for number, steps in enumerate(rounds, 1):
            elements |= f"Shuffle {number}" >> beam.GroupByKey()
            elements |= f"Round {number}" >> beam.FlatMap(_apply, steps, number == len(rounds))
        return elements


def _apply(group: Any, steps: Any, last: bool) -> Any:
    pairs = [(group[0], element) for element in group[1]]
    for step in steps:
        pairs = list(step([element for _, element in pairs]))
    return [element for _, element in pairs] if last else pairs


def over_buckets(
    plan: Callable[[list[Any]], Any],
    shards: int,
    threads: int | None,
    release: Callable[[Any, int], None] | None = None,
) -> list[Step]:
    """The steps of `task.finish(sum(map(task.work, range(task.buckets))))`, for a planned task.

    With one shard, `release(task, bucket)` follows that bucket and all before it. With more it is
    never called, since a runner may then repeat a shard without repeating the steps before it.
    """

    def deal(elements: list[Any]) -> Pairs:
        task = plan(elements)
        return [(shard, (shard, task)) for shard in range(min(shards, task.buckets))]

    def work(dealt: list[Any]) -> Pairs:
        [(shard, task)] = dealt
        buckets, total = range(shard, task.buckets, shards), None
        for bucket, result in zip(buckets, map_threads(task.work, buckets, threads), strict=True):
            total = result if total is None else total + result
            if release and shards == 1:
                release(task, bucket)
        return [(0, (shard, task, total))]

    def finish(parts: list[Any]) -> Pairs:
        _, tasks, sums = zip(*sorted(parts, key=operator.itemgetter(0)), strict=True)
        return [(0, tasks[0].finish(reduce(operator.add, sums)))]

    return [deal, work, finish]
