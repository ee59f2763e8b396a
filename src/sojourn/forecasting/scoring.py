"""The forecast stage as plain functions: each bucket's users, and then the sums over them."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa

from sojourn.core import progress
from sojourn.core.arrays import Array, Ints
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.limits import MAX_GROUPS
from sojourn.core.statistics import Statistics
from sojourn.forecasting.business_tables import BusinessTables
from sojourn.forecasting.newcomers import Newcomers
from sojourn.forecasting.outlook import Outlook, Projector
from sojourn.forecasting.user_tables import rates_table, users_table
from sojourn.models.forecaster import Belief, Forecaster
from sojourn.models.shocks import Shocks
from sojourn.sessions.derive import Derived
from sojourn.sessions.snapshot import Snapshot
from sojourn.storage.summary import Summary, Users, feature_column
from sojourn.storage.tables import write_table

_CHUNK_CELLS = 1_000_000
_SAMPLE = 20_000, 4_000_000

Group = str | None


@dataclass(frozen=True, eq=False)
class Groups:
    """An outlook for each value of `[forecast].split`."""

    outlooks: dict[Group, Outlook]

    def __add__(self, other: Self) -> Self:
        both = {
            it: self.outlooks[it] + other.outlooks[it]
            for it in self.outlooks.keys() & other.outlooks
        }
        _check_groups(len(outlooks := self.outlooks | other.outlooks | both))
        return type(self)(outlooks)


@dataclass(frozen=True, eq=False)
class Scoring:
    summary: Summary
    snapshot: Snapshot
    projector: Projector
    shocks: Shocks
    sample: Statistics | None
    folder: str

    @classmethod
    def plan(
        cls, job: Job, model: Forecaster, shocks: Shocks, folder: str, summaries: list[Summary]
    ) -> Self:
        [summary] = summaries
        snapshot = Snapshot.of(summary.folder, job, summary.window)
        sample = None if job.model.continuous else snapshot.sample(*_SAMPLE)
        projector = Projector.of(job, summary, snapshot.spec, model, sample)
        return cls(summary, snapshot, projector, shocks, sample, folder)

    @property
    def buckets(self) -> int:
        return self.snapshot.buckets

    def work(self, bucket: int) -> Groups:
        projector, job, derived = self.projector, self.projector.job, self.snapshot.derive(bucket)
        horizons, states = np.array(job.horizons, np.float64), len(self.summary.states)
        split = (
            derived.features[job.forecast.split].take(derived.seen) if job.forecast.split else None
        )
        groups = {
            name: derived.only(derived.seen[users])
            for name, users in _groups(split, len(derived.seen))
        }
        outlooks = {name: projector.empty(group.cohort_changes()) for name, group in groups.items()}

        def tables() -> Iterator[pa.Table]:
            for name, group in groups.items():
                for users, belief in self._chunks(group, max(len(horizons), job.lifetime) * states):
                    probability = belief.distribution(
                        horizons, seed=job.model.seed, tolerance=job.forecast.tolerance
                    )
                    projector.add_existing(outlooks[name], users, belief, probability)
                    yield users_table(projector, users, belief, probability)
                    progress.advance(len(probability))

        write_table(self.folder, "users", tables(), part=bucket)
        if job.forecast.rates:
            rates = (rates_table(*chunk) for chunk in self._chunks(derived, states**2))
            write_table(self.folder, "rates", rates, part=bucket)
        return Groups(outlooks)

    def finish(self, groups: Groups) -> pa.Table:
        outlooks, split = groups.outlooks, self.projector.job.forecast.split
        outlooks = {
            name: outlooks[name] for name in sorted(outlooks, key=lambda it: (it is None, it))
        }
        if self.projector.periods:
            self._add_newcomers(outlooks)
        tables = self._tables(reduce(operator.add, outlooks.values()))
        for name, table in tables.items():
            write_table(self.folder, name, [table])
        by_group = {group: self._tables(it) for group, it in outlooks.items()} if split else {}
        for name in tables if split else ():
            parts = (
                own[name].add_column(
                    0, "group", pa.repeat(pa.scalar(group, "string"), len(own[name]))
                )
                for group, own in by_group.items()
            )
            write_table(self.folder, f"{name}_by_group", parts)
        return tables["totals"]

    def _tables(self, outlook: Outlook) -> dict[str, pa.Table]:
        return BusinessTables(self.summary, self.projector, self.shocks, outlook).all()

    def _chunks(self, derived: Derived, cells: int) -> Iterator[tuple[Users, Belief]]:
        """As many users at a time as leave room for `cells` numbers each."""
        # A belief holds several numbers for each move.
        cells += 2 * int(self.projector.model.graph.allowed.sum()) + 500 * len(derived.variables)
        size, past = max(1, _CHUNK_CELLS // cells), self.projector.job.forecast.past
        for users in derived.partitions(sequences=True, most=size):
            yield users, self.projector.model.posterior(users.statistics, past=past)

    def _add_newcomers(self, outlooks: dict[Group, Outlook]) -> None:
        """Each stand-in joins the group of the user whom it copies."""
        assert self.sample
        job, window, steps = (
            self.projector.job,
            self.summary.window,
            len(self.projector.job.horizons),
        )
        signups = np.sum([outlook.signups[:-steps] for outlook in outlooks.values()], axis=0)
        watched = ~np.isin(window.periods[:-1], window.unobserved(job))
        signups = np.interp(np.arange(len(signups)), np.flatnonzero(watched), signups[watched])
        coming = Newcomers.expect(
            self.sample, signups, int(window.end), steps, job.forecast.signups
        )
        split = job.forecast.split and feature_column(coming.users.features[job.forecast.split])
        for name, users in _groups(split, len(coming.users)):
            for some in coming.chunks(users):
                self.projector.add_new(outlooks[name], some)


def _groups(values: pa.Array | None, users: int) -> Iterator[tuple[Group, Ints]]:
    if values is None:
        yield None, np.arange(users)
        return
    encoded = values.cast(pa.string()).dictionary_encode(null_encoding="encode")
    _check_groups(len(encoded.dictionary))
    codes: Array = encoded.indices.to_numpy()
    for code, name in enumerate(encoded.dictionary.to_pylist()):
        yield name, np.flatnonzero(codes == code)


def _check_groups(count: int) -> None:
    if count > MAX_GROUPS:
        raise ConfigError(
            f"[forecast].split has more than {MAX_GROUPS} different values. Name a coarser column."
        )
