"""Events in, histories and statistics out."""

import math
import uuid
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Self

import apache_beam as beam
import numpy as np
import pyarrow as pa

from sojourn.core import progress
from sojourn.core.arrays import Bools, Ints
from sojourn.core.config import Job, JobLike, load_job
from sojourn.core.errors import DataError
from sojourn.core.limits import MAX_BUCKETS
from sojourn.core.survey import Survey
from sojourn.core.time import Clock, When
from sojourn.kernels.paths import Paths
from sojourn.storage import files
from sojourn.storage.history import Catalog, Histories, write_catalog, write_histories
from sojourn.storage.inputs import Split, plan_input
from sojourn.storage.memory import store_events
from sojourn.storage.summary import Rows, Summary, Users, write_summary, write_users
from sojourn.storage.tables import statistics_table
from sojourn.transforms.compact import Segment, compact
from sojourn.transforms.derive import Recipe, cohort_changes, partition_users, trace
from sojourn.transforms.engine import Pairs, Rounds, map_threads, over_buckets
from sojourn.transforms.rejects import Piece, number_pieces, rejected_rows, reread, write_rejects
from sojourn.transforms.spill import (
    Spill,
    batches_per_file,
    check_labels,
    group_splits,
    locate_batch,
    spill_splits,
)


class Summarize(beam.PTransform):
    """Sessionize events into each user's history and statistics, and yield one `Summary`.

    Elements are tables of events (Arrow, pandas or Polars), or the splits of `plan_input`.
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
    ) -> None:
        super().__init__()
        self.job, self.folder, self.as_of, self.shards = load_job(job), str(folder), as_of, shards
        self.buckets = self.job.engine.buckets or bucket_count(rows)

    def expand(self, events: beam.PCollection) -> beam.PCollection:
        job, folder, buckets, shards = self.job, self.folder, self.buckets, self.shards
        plan = partial(Reduction.plan, job=job, folder=folder, buckets=buckets, as_of=self.as_of)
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


def bucket_count(rows: int) -> int:
    """Buckets fit in cache at first, then grow so that spills times buckets stays moderate."""
    size = max(400_000, 100 * math.sqrt(rows))
    return min(MAX_BUCKETS, 1 << max(0, math.ceil(math.log2(max(rows, 1) / size))))


def _deal_splits(job: Job, folder: str, shards: int, elements: list[Any]) -> Pairs:
    splits = elements
    if not isinstance(elements[0], Split):
        location = files.join(folder, "spill", f"table-{uuid.uuid4().hex}.arrow")
        source = store_events(elements[0], job.input, location)
        splits = list(plan_input(source, job.model.features).splits)
    return [
        ((zlib.crc32(it.file.encode(errors="replace")) + it.index) % shards, it) for it in splits
    ]


def _spill(job: Job, folder: str, buckets: int, splits: list[Split]) -> Pairs:
    work = partial(spill_splits, job=job, folder=folder, buckets=buckets)
    groups = map_threads(work, group_splits(splits), job.engine.threads)
    return [(0, spill) for group in groups for spill in group]


def _read_statistics(bucket: Any, summaries: Any) -> Any:
    return (statistics_table(users, it) for it in summaries for users in it.read_users([bucket]))


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over buckets."""

    rows: Ints
    """As `trace_paths` counts them."""
    counts: Ints
    users_by_state: Ints
    cohorts: Ints
    partitions: dict[int, int]

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.counts + other.counts,
            self.users_by_state + other.users_by_state,
            self.cohorts + other.cohorts,
            self.partitions | other.partitions,
        )


@dataclass(frozen=True, eq=False)
class Reduction:
    """What is left to do once the whole log is spilled."""

    folder: str
    catalog: Catalog
    recipe: Recipe
    segments: Sequence[Segment]
    pieces: Sequence[Piece]

    @classmethod
    def plan(
        cls, spills: Sequence[Spill], job: Job, folder: str, buckets: int, as_of: When | None
    ) -> Self:
        pieces = number_pieces(piece for spill in spills for piece in spill.pieces)
        survey = Survey.merge([spill.survey for spill in spills], Clock.of(job))
        if not len(survey.days):
            _refuse_empty(pieces)
        check_labels(len(survey.labels), job)
        texts = frozenset().union(*(spill.text_features for spill in spills))
        catalog = Catalog(
            buckets=buckets,
            sources=tuple(sorted({piece.split.file for piece in pieces})),
            labels=survey.labels,
            days=survey.days.tolist(),
            features={name: "string" if name in texts else "double" for name in job.model.features},
        )
        recipe = Recipe.of(job, survey, as_of)
        progress.begin("Sessionizing", buckets)
        return cls(folder, catalog, recipe, Segment.list(spills, catalog), pieces)

    @property
    def buckets(self) -> int:
        return self.catalog.buckets

    def work(self, bucket: int) -> Tally:
        clock, rules = self.recipe.window.clock, self.recipe.rules
        histories = compact(self.segments, bucket, self.catalog, clock)
        write_histories(self.folder, bucket, histories, clock)
        paths, rows = trace(histories, self.recipe)
        states = len(rules.states)
        counts, by_state = np.zeros((states, states), np.int64), np.zeros(states, np.int64)

        def tallied() -> Iterator[Users]:
            for users in partition_users(histories, paths, self.recipe):
                counts[:] += users.statistics.counts.sum(axis=0)
                by_state[:] += np.bincount(users.statistics.state, minlength=states)
                yield users

        partitions = write_users(self.folder, bucket, tallied(), states)
        if rules.permitted is not None and counts[~rules.permitted].any():
            self._refuse_move(histories, paths, rules.permitted)
        progress.advance(1)
        return Tally(
            rows, counts, by_state, cohort_changes(paths, self.recipe), {bucket: partitions}
        )

    def release(self, bucket: int) -> None:
        """Remove spills as they are used up, so that the history takes their room."""
        for segment in self.segments:
            location, index = locate_batch(segment.location, bucket, self.buckets)
            if index == batches_per_file(self.buckets) - 1:
                files.remove_file(location)

    def finish(self, tally: Tally) -> Summary:
        window, rules = self.recipe.window, self.recipe.rules
        rejected = write_rejects(self.pieces, window, self.folder)
        blank = sum(piece.blank for piece in self.pieces)
        read = sum(piece.length for piece in self.pieces) - blank
        inside, ignored, ties = tally.rows.tolist()
        summary = Summary(
            folder=self.folder,
            window=window,
            states=rules.states,
            counts=tally.counts.tolist(),
            allowed=(tally.counts > 0 if rules.permitted is None else rules.permitted).tolist(),
            users_by_state=tally.users_by_state.tolist(),
            partitions=[tally.partitions[bucket] for bucket in range(self.buckets)],
            rows=Rows(
                read=read,
                used=inside - ignored,
                ignored=ignored,
                after_as_of=read - inside - sum(rejected.values()),
                rejected=rejected,
                blank=blank,
                ties=ties,
            ),
        )
        changes, settled = tally.cohorts[:, :, :-1]
        write_catalog(self.folder, self.catalog)
        write_summary(summary, np.stack([changes.cumsum(axis=1), settled]))
        return summary

    def _refuse_move(self, histories: Histories, paths: Paths, permitted: Bools) -> NoReturn:
        """Name the first forbidden move, and the user's last row up to it."""
        window, states = self.recipe.window, self.recipe.rules.states
        forbidden = ~permitted[paths.state[:-1], paths.state[1:]]
        firsts = paths.offsets[(paths.offsets > 0) & (paths.offsets < len(paths.state))]
        forbidden[firsts - 1] = False
        spell = np.argmax(forbidden) + 1
        user = np.searchsorted(paths.offsets, spell, side="right") - 1
        at, clock = paths.position[spell], window.clock
        limit = clock.after(at) if clock.continuous else clock.start(int(at) + 1)
        own = slice(histories.offsets[user], histories.offsets[user + 1])
        event = own.start + np.searchsorted(histories.time[own], limit) - 1
        name, place = histories.user_id[user].as_py(), self.catalog.sources[histories.source[event]]
        splits = [piece.split for piece in self.pieces if piece.split.file == place]
        for events, row, file in reread(self.pieces, splits):
            then = np.flatnonzero(events.time == histories.time[event])
            names = events.user.take(then).cast(pa.string()).to_pylist()
            if name in names:
                place = f"{file}, row {row[then[names.index(name)]]}"
                break
        raise DataError(
            f"{place}: user {name!r} moves from {states[paths.state[spell - 1]]!r} to "
            f"{states[paths.state[spell]]!r}, which [states].allowed does not list. "
            "Add that transition or correct the row."
        )


def _refuse_empty(pieces: Sequence[Piece]) -> NoReturn:
    for table in rejected_rows(pieces):
        first = table.slice(0, 1).to_pylist()[0]
        cure = "Check the columns named in [input]"
        if "time" in first["reason"]:
            cure += ', and set time_format: a strptime pattern, or "number" for a numeric axis'
        raise DataError(
            f"Every row was rejected. The first is {first['file']}, row {first['row']}: "
            f"{first['reason']} ({first['value']!r}). {cure}."
        )
    raise DataError("The input has no rows. Check [input].path.")
