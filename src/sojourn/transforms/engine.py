"""How work is spread: over shards by Beam, and within a shard over threads.

A *bucket* is a fixed share of the users, and a *shard* is the work that one Beam worker takes at
once. A *step* is a plain function of one shard's elements. A *round* is all that runs between two
shuffles, as one Beam `FlatMap`: a single step or, if there is only one shard, several in a row.

Only descriptions of files cross a shuffle, and pipelines stay linear, with counters as ordinary
data, because that is what every runner supports.
"""

import logging
import operator
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from sojourn.core.errors import ConfigError, SojournError
from sojourn.core.sections import Engine
from sojourn.core.threads import map_threads

Pairs = Iterable[tuple[int, Any]]
"""Elements, each after the number of the shard that it goes to."""
Step = Callable[[list[Any]], Pairs]
"""A function from the elements of one shard to those of the next step."""

_DEFAULT_REMOTE_SHARDS = 16
# These are the user's to mend, so they are raised as they are and Beam does not log them.
_EXPECTED_ERRORS = (SojournError, OSError)
_local_inputs: dict[str, Sequence[Any]] = {}
"""The elements of running local pipelines. In a closure, Beam would pickle them three times."""


def run_pipeline(
    elements: Sequence[Any], transform: Callable[[int], beam.PTransform], engine: Engine
) -> None:
    """Apply `transform(shards)` to the elements, and wait for it to finish.

    It runs in this process, unless `engine` names a Dask cluster or has options for Beam.
    """
    if engine.scheduler or engine.beam:
        _run_on_runner(elements, transform, engine)
    else:
        _run_locally(elements, transform(engine.shards or 1))


def _run_on_runner(
    elements: Sequence[Any], transform: Callable[[int], beam.PTransform], engine: Engine
) -> None:
    shards = engine.shards or _DEFAULT_REMOTE_SHARDS
    options = list(engine.beam)
    runner = None
    if engine.scheduler:
        from apache_beam.runners.dask.dask_runner import DaskRunner

        # Without partitions, that runner does everything in one task.
        options += [f"--dask_client_address={engine.scheduler}", f"--dask_npartitions={shards}"]
        runner = DaskRunner()
    elif not any(option.startswith("--runner") for option in options):
        raise ConfigError("[engine].beam names no --runner. Add one, or set [engine].scheduler.")
    pipeline = beam.Pipeline(runner, PipelineOptions(options, pipeline_type_check=False))
    # With an element for each shard, the runner can make that many partitions.
    padding = [None] * (shards - len(elements))
    _ = pipeline | beam.Create([*elements, *padding]) | transform(shards)
    result = pipeline.run()
    try:
        result.wait_until_finish()
    finally:
        if engine.scheduler:
            result.client.close()


def _run_locally(elements: Sequence[Any], transform: beam.PTransform) -> None:
    """Run on `FnApiRunner`, which unlike Beam's default runner opens no port."""
    log = logging.getLogger("apache_beam.runners.common")
    log.addFilter(_is_unexpected)
    key = uuid.uuid4().hex
    _local_inputs[key] = elements
    try:
        options = PipelineOptions([], pipeline_type_check=False)
        with beam.Pipeline(FnApiRunner(), options) as pipeline:
            _ = pipeline | beam.Impulse() | beam.FlatMap(_local_input, key) | transform
    except Exception as error:
        # Beam raises a reworded copy of what a step raised.
        if isinstance(error.__context__, _EXPECTED_ERRORS):
            raise error.__context__ from None
        raise
    finally:
        del _local_inputs[key]
        log.removeFilter(_is_unexpected)


def _local_input(_impulse: bytes, key: Any) -> Any:
    return _local_inputs[key]


def _is_unexpected(record: logging.LogRecord) -> bool:
    if not record.exc_info:
        return True
    _, error, _ = record.exc_info
    return not isinstance(error, _EXPECTED_ERRORS)


class Rounds(beam.PTransform):
    """Apply steps in turn, with a shuffle between them.

    A step takes a list of elements and yields (shard, element) pairs; the elements of one shard are
    the next step's list. The first step gets one element at a time, and skips any that is None. The
    elements of the last step are the output. With one shard, only the first shuffle is needed.
    """

    def __init__(self, steps: Sequence[Step], shards: int) -> None:
        super().__init__()
        self.steps = steps
        self.shards = shards

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        first_step, *later_steps = self.steps
        rounds = [later_steps] if self.shards == 1 else [[step] for step in later_steps]
        elements |= "Round 0" >> beam.FlatMap(
            lambda element: () if element is None else first_step([element])
        )
        for number, steps in enumerate(rounds, 1):
            is_last = number == len(rounds)
            elements |= f"Shuffle {number}" >> beam.GroupByKey()
            elements |= f"Round {number}" >> beam.FlatMap(_apply_steps, steps, is_last)
        return elements


def _apply_steps(group: Any, steps: Any, is_last: bool) -> Any:
    """Pass one shard's elements through some steps. The last round's output has no shards."""
    shard, elements = group
    pairs = [(shard, element) for element in elements]
    for step in steps:
        pairs = list(step([element for _, element in pairs]))
    return [element for _, element in pairs] if is_last else pairs


class _ShardTotal(NamedTuple):
    """The sum of a task's results over the buckets of one shard."""

    shard: int
    task: Any
    total: Any


def over_buckets(
    plan: Callable[[list[Any]], Any],
    shards: int,
    threads: int | None,
    release: Callable[[Any, int], None] | None = None,
) -> list[Step]:
    """The steps that work on every bucket of a task, and finish it with the sum of the results.

    With `task = plan(elements)`, they give `task.finish(sum(map(task.work, range(task.buckets))))`.
    Each of the `shards` works on its buckets with up to `threads` threads.

    With one shard, `release(task, bucket)` is called once that bucket and all before it are done.
    With more it is never called, since a runner may then repeat a shard without repeating the steps
    before it.
    """

    def deal(elements: list[Any]) -> Pairs:
        task = plan(elements)
        return [(shard, (shard, task)) for shard in range(min(shards, task.buckets))]

    def work(dealt: list[Any]) -> Pairs:
        [(shard, task)] = dealt
        buckets = range(shard, task.buckets, shards)
        total = None
        for bucket, result in zip(buckets, map_threads(task.work, buckets, threads), strict=True):
            total = result if total is None else total + result
            if release and shards == 1:
                release(task, bucket)
        return [(0, _ShardTotal(shard, task, total))]

    def finish(parts: list[_ShardTotal]) -> Pairs:
        # A fixed order of addition gives the same floats whichever shard ends first.
        parts = sorted(parts, key=lambda part: part.shard)
        total = reduce(operator.add, (part.total for part in parts))
        return [(0, parts[0].task.finish(total))]

    return [deal, work, finish]
