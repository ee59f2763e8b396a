"""Events in, histories and statistics out."""

import uuid
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import apache_beam as beam

from sojourn.core.config import Job
from sojourn.core.job_file import JobLike, load_job
from sojourn.core.time import Clock, When
from sojourn.storage import files
from sojourn.storage.catalog import Catalog, bucket_count
from sojourn.storage.inputs import Split, plan_input
from sojourn.storage.inputs.changes import empty_catalog
from sojourn.storage.memory import store_events
from sojourn.storage.tables import statistics_table
from sojourn.transforms.engine import Pairs, Rounds, map_threads, over_buckets
from sojourn.transforms.reduction import Reduction
from sojourn.transforms.spill import (
    Spill,
    group_splits,
    spill_splits,
)

NOTHING_NEW = False
"""The element that starts a night with no file to read."""


class Summarize(beam.PTransform):
    """Sessionize events into each user's history and statistics, and yield one `Summary`.

    Elements are tables of events (Arrow, pandas or Polars), or the splits of `plan_input`, which
    is how the rows of a users table come in.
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
    if (splits := elements)[0] is NOTHING_NEW:
        return [(0, None)]
    if not isinstance(elements[0], Split):
        location = files.join(folder, "spill", f"table-{uuid.uuid4().hex}.arrow")
        source = store_events(elements[0], job.input, location)
        splits = list(plan_input(source, job.tables["input"][1]).splits)
    return [
        ((zlib.crc32(it.file.encode(errors="replace")) + it.index) % shards, it) for it in splits
    ]


def _spill(job: Job, folder: str, buckets: int, splits: list[Split | None]) -> Pairs:
    work = partial(spill_splits, clock=Clock.of(job), folder=folder, buckets=buckets)
    groups = map_threads(work, group_splits(filter(None, splits)), job.engine.threads)
    # A night with no new file must still reach the next step.
    return [(0, spill) for group in groups for spill in group] or [(0, Spill("", None, [], []))]


def _read_statistics(bucket: Any, summaries: Any) -> Any:
    return (statistics_table(users, it) for it in summaries for users in it.read_users([bucket]))
