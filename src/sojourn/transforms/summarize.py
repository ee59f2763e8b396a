"""Events in, histories and statistics out."""

import uuid
import zlib
from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any

import apache_beam as beam

from sojourn.core.config import Job
from sojourn.core.job_file import JobLike, load_job
from sojourn.core.threads import map_threads
from sojourn.core.time import Clock, When
from sojourn.history.catalog import Catalog, bucket_count
from sojourn.history.changes import empty_catalog
from sojourn.history.spill import (
    Splits,
    group_splits,
    spill_splits,
)
from sojourn.sessions.summarizing import Reduction
from sojourn.sources import plan_input
from sojourn.sources.memory import store_events
from sojourn.storage import files
from sojourn.storage.tables import statistics_table
from sojourn.transforms.engine import Pairs, Rounds, over_buckets


class Summarize(beam.PTransform):
    """Sessionize events into each user's history and statistics, and yield one `Summary`.

    Elements are tables of events (Arrow, pandas or Polars), or the `Splits` of
    `plan_input`, which is how the rows of a users table come in.
    Everything is written under `folder`, which every worker must reach. `rows` is a rough count of
    the events, and sizes the buckets. `shards` is how many workers share the job.
    """

    def __init__(
        self,
        job: JobLike,
        folder: str,
        *,
        as_of: When | None = None,
        rows: int = 10_000_000,
        shards: int = 1,
        catalogs: Mapping[str, Catalog] | None = None,
    ) -> None:
        super().__init__()
        self.job, self.folder, self.as_of, self.shards = load_job(job), str(folder), as_of, shards
        buckets = self.job.engine.buckets or bucket_count(rows)
        self.catalogs = catalogs or {
            name: empty_catalog(table, features).model_copy(update={"buckets": buckets})
            for name, (table, features) in self.job.tables.items()
        }

    def expand(self, events: beam.PCollection) -> beam.PCollection:
        job, folder, buckets, shards = (
            self.job,
            self.folder,
            self.catalogs["input"].buckets,
            self.shards,
        )
        plan = partial(
            Reduction.plan, job=job, folder=folder, before=self.catalogs, as_of=self.as_of
        )
        steps = [partial(_deal_splits, job, folder, shards), partial(_spill, job, folder, buckets)]
        reduce = over_buckets(plan, shards, job.engine.threads, Reduction.release)
        return events | Rounds([*steps, *reduce], shards)


class ReadStatistics(beam.PTransform):
    """From a `Summary` to Arrow tables with one wide row per user."""

    def expand(self, summaries: beam.PCollection) -> beam.PCollection:
        return (
            summaries
            | "Buckets" >> beam.FlatMap(lambda it: [(b, it) for b in range(len(it.partitions))])
            | beam.GroupByKey()
            | beam.FlatMapTuple(_read_statistics)
        )


def _deal_splits(job: Job, folder: str, shards: int, elements: list[Any]) -> Pairs:
    [element] = elements
    if isinstance(element, Splits):
        splits = element.items
    else:
        location = files.join(folder, "spill", f"table-{uuid.uuid4().hex}.arrow")
        source = store_events(element, job.input, location)
        splits = plan_input(source, job.tables["input"][1]).splits
    groups = list(group_splits(splits))
    first = zlib.crc32(splits[0].file.encode(errors="replace")) if splits else 0
    return [((first + at) % shards, Splits(group)) for at, group in enumerate(groups or [[]])]


def _spill(job: Job, folder: str, buckets: int, groups: list[Splits]) -> Pairs:
    work = partial(spill_splits, clock=Clock.of(job), folder=folder, buckets=buckets)
    spills = chain.from_iterable(
        map_threads(work, [it.items for it in groups if it.items], job.engine.threads)
    )
    # In a list, since a night with no new file must still reach the next step.
    return [(0, list(spills))]


def _read_statistics(bucket: Any, summaries: Any) -> Any:
    return (statistics_table(users, it) for it in summaries for users in it.read_users([bucket]))
