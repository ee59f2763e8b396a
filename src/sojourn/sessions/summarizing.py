"""What is left of summarize once every table is spilled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from sojourn.core import progress
from sojourn.core.arrays import Floats, Ints
from sojourn.core.config import Job
from sojourn.core.errors import DataError
from sojourn.core.time import When
from sojourn.core.window import Window
from sojourn.history.catalog import Catalog, survey_log
from sojourn.history.readings import check_labels
from sojourn.history.rejects import strays, write_rejects
from sojourn.history.spill import Spill
from sojourn.history.update import Update
from sojourn.sessions.derive import Derived
from sojourn.sessions.joining import count_overlap
from sojourn.sessions.refusals import refuse_empty, refuse_move
from sojourn.sessions.spec import SessionSpec
from sojourn.storage import files
from sojourn.storage.summary import RowCounts, Summary, Users, write_summary, write_users
from sojourn.storage.tables import write_table

_ENOUGH_USERS = 10


@dataclass(frozen=True, eq=False)
class Sums:
    """Sums over buckets."""

    rows: Ints
    """For each table, as `trace_paths` counts them."""
    counts: Ints
    exposure: Floats
    users_by_state: Ints
    partitions: dict[int, int]
    overlap: Ints
    """As `count_overlap` gives it."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.rows + other.rows,
            self.counts + other.counts,
            self.exposure + other.exposure,
            self.users_by_state + other.users_by_state,
            self.partitions | other.partitions,
            self.overlap + other.overlap,
        )


@dataclass(frozen=True, eq=False)
class Reduction:
    folder: str
    buckets: int
    spec: SessionSpec
    tables: Mapping[str, Update]

    @classmethod
    def plan(
        cls,
        shards: Sequence[Sequence[Spill]],
        job: Job,
        folder: str,
        before: Mapping[str, Catalog],
        as_of: When | None,
    ) -> Self:
        spills = [spill for shard in shards for spill in shard]
        tables, buckets = {}, before["input"].buckets
        for name, (table, _) in job.tables.items():
            tables[name] = Update.of(
                folder, before[name], [it for it in spills if it.table == name]
            )
            if not tables[name].catalog.labels:
                refuse_empty(name, tables[name].readings)
            check_labels(len(tables[name].catalog.labels), table)
        catalogs = {name: table.catalog for name, table in tables.items()}
        spec = SessionSpec.of(job, catalogs, Window.of(job, survey_log(catalogs, job), as_of))
        progress.begin("Sessionizing", buckets)
        return cls(folder, buckets, spec, tables)

    def work(self, bucket: int) -> Sums:
        window, rules = self.spec.window, self.spec.outcome
        histories = {name: it.apply(bucket, window.clock) for name, it in self.tables.items()}
        derived = Derived.of(histories, self.spec)
        states = len(rules.states)
        counts, by_state = np.zeros((states, states), np.int64), np.zeros(states, np.int64)
        exposure = np.zeros(states)

        def tallied() -> Iterator[Users]:
            for users in derived.partitions():
                counts[:] += np.einsum("uij->ij", users.statistics.counts, dtype=np.int64)
                exposure[:] += np.einsum("us->s", users.statistics.exposure)
                by_state[:] += np.bincount(users.statistics.state, minlength=states)
                yield users

        most = len(window.periods) or int(np.diff(derived.paths.offsets).max(initial=0))
        partitions = write_users(self.folder, bucket, tallied(), states, most)
        watched = self.spec.job.states.observed == "always"
        if watched and rules.permitted is not None and counts[~rules.permitted].any():
            refuse_move(derived.histories, derived.paths, self.spec, self.tables["input"].catalog)
        if self.spec.job.is_network:
            from sojourn.sessions.network_tables import conditional_statistics

            tables = conditional_statistics(derived)
            write_table(files.join(self.folder, "tables"), "conditional_statistics", tables, bucket)
        progress.advance(1)
        overlap = count_overlap(histories)
        return Sums(derived.rows, counts, exposure, by_state, {bucket: partitions}, overlap)

    def release(self, bucket: int) -> None:
        for table in self.tables.values():
            table.release(bucket)

    def finish(self, sums: Sums) -> Summary:
        for name, (users, logged) in zip([*self.tables][1:], sums.overlap, strict=True):
            if users >= _ENOUGH_USERS and not logged:
                raise DataError(
                    f"None of the {users:,} users of [{name}] is in [input]. Check that `user` "
                    "names the same kind of id in both."
                )
        rules = self.spec.outcome
        summary = Summary(
            folder=self.folder,
            window=self.spec.window,
            states=rules.states,
            counts=sums.counts.tolist(),
            exposure=sums.exposure.tolist(),
            allowed=(sums.counts > 0 if rules.permitted is None else rules.permitted).tolist(),
            users_by_state=sums.users_by_state.tolist(),
            partitions=[sums.partitions[bucket] for bucket in range(self.buckets)],
            rows={name: self._account(name, part, sums) for part, name in enumerate(self.tables)},
        )
        write_summary(summary)
        return summary

    def _account(self, table: str, part: int, sums: Sums) -> RowCounts:
        update, rejects = self.tables[table], self.tables[table].finish()
        if table == "input":
            source = self.spec.job.tables[table][0]
            rejects = chain(rejects, strays(source, update.catalog, self.spec.window))
        rejected = write_rejects(files.join(self.folder, "tables"), rejects, part)
        pieces = [piece for source in update.catalog.sources for piece in source.pieces]
        blank = sum(piece.blank for piece in pieces)
        read = sum(piece.length for piece in pieces) - blank
        inside, ignored, ties = sums.rows[part].tolist()
        filtered = sum(piece.filtered for piece in pieces)
        return RowCounts(
            read=read,
            used=inside - ignored,
            ignored=ignored + filtered,
            after_as_of=read - filtered - inside - sum(rejected.values()),
            rejected=rejected,
            blank=blank,
            ties=ties,
        )
