"""`project`: from users at a date, a model and a future, to the measures summed over the users.

It writes nothing. A run, a backtest and the inner backtest are all projections. The run's Beam
transform takes the same two steps as `project` does: `sum_bucket` for each bucket, then `finish`.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sojourn.core.statistics import Statistics
from sojourn.core.threads import map_threads
from sojourn.forecasting.future import Future
from sojourn.forecasting.groups import Group, check_group_count, split_users
from sojourn.forecasting.measures.measure import KnownUsers, Measure, NewUsers, Sums, SumsType
from sojourn.forecasting.measures.totals import Totals, TotalsForecast, TotalsSums
from sojourn.forecasting.newcomers import SAMPLE, Newcomers
from sojourn.forecasting.timeline import Timeline
from sojourn.models.fitted import FittedModel
from sojourn.models.interface import Belief, Predictor
from sojourn.models.shocks import Shocks
from sojourn.sessions.derive import SessionizedBucket
from sojourn.sessions.snapshot import Snapshot
from sojourn.storage.summary import Users, feature_column

# About how many numbers the forecast of one chunk of users holds.
_CHUNK_CELLS = 1_000_000
_CELLS_PER_VARIABLE = 500


@dataclass(frozen=True, eq=False)
class ForecastSums:
    """For each group, the sums of each measure. The first measure is the totals."""

    groups: dict[Group, list[Any]] = field(default_factory=dict)

    def __add__(self, other: Self) -> Self:
        groups = self.groups | other.groups
        check_group_count(len(groups))
        for group in self.groups.keys() & other.groups.keys():
            groups[group] = _add_each(self.groups[group], other.groups[group])
        return type(self)(groups)


@dataclass(frozen=True, eq=False)
class Projection:
    """The measures of everyone, or of one group."""

    measures: Sequence[Measure[Any]]
    sums: Sequence[Any]
    shocks: Shocks
    groups: dict[Group, "Projection"]
    """With a split, the projection of each group, in the order of their names."""

    @cached_property
    def totals(self) -> TotalsForecast:
        return TotalsForecast(self.sums[0], self.shocks)

    def sums_of(self, measure: Measure[SumsType]) -> SumsType:
        """The sums of one of the measures that were projected."""
        return self.sums[self.measures.index(measure)]

    def tables(self) -> dict[str, pa.Table]:
        """Every measure's tables by name and, with a split, their twins `NAME_by_group`."""
        tables: dict[str, pa.Table] = {}
        for measure, sums in zip(self.measures, self.sums, strict=True):
            tables |= measure.tables(sums, self.totals)
        by_group = {group: projection.tables() for group, projection in self.groups.items()}
        for name in list(tables) if by_group else []:
            parts = [_with_group(own[name], group) for group, own in by_group.items()]
            tables[f"{name}_by_group"] = pa.concat_tables(parts)
        return tables


@dataclass(frozen=True, eq=False)
class Projector:
    """A projection that is yet to be made, in steps that can run on different machines."""

    snapshot: Snapshot
    predictor: Predictor
    shocks: Shocks
    future: Future
    measures: Sequence[Measure[Any]]
    split: str | None

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        model: FittedModel | Predictor,
        future: Future,
        measures: Sequence[Measure[Any]] = (),
        split: str | None = None,
    ) -> Self:
        """The arguments are those of `project`."""
        totals = Totals(Timeline.of(snapshot.spec, future), snapshot.states)
        if isinstance(model, FittedModel):
            predictor, shocks = model.predictor(future.query), model.shocks
        else:
            predictor, shocks = model, Shocks()
        return cls(snapshot, predictor, shocks, future, [totals, *measures], split)

    def sum_bucket(self, bucket: int, derived: SessionizedBucket) -> ForecastSums:
        """The sums of a bucket's users, which `derived` holds."""
        sums = ForecastSums()
        for _ in self.forecast_bucket(bucket, derived, sums):
            pass
        return sums

    def forecast_bucket(
        self, bucket: int, derived: SessionizedBucket, sums: ForecastSums, steps_held: int = 0
    ) -> Iterator[KnownUsers]:
        """Yield the forecast of a bucket's users, a chunk at a time, adding each to `sums`.

        A caller that asks each chunk's belief about more horizons gives that many as `steps_held`.
        """
        query = self.future.query
        horizons = np.array(query.horizons, np.float64)
        cells = max(len(horizons), steps_held) * len(self.snapshot.states)
        values = derived.features[self.split].take(derived.seen) if self.split else None
        for group, members in split_users(values, len(derived.seen)):
            group_users = derived.only(derived.seen[members])
            sums.groups[group] = [measure.start(group_users) for measure in self.measures]
            for users, belief in self.beliefs(group_users, cells):
                chances = belief.distribution(horizons, seed=query.seed, tolerance=query.tolerance)
                known = KnownUsers(bucket, users, belief, chances)
                for measure, own_sums in zip(self.measures, sums.groups[group], strict=True):
                    measure.add_known(own_sums, known)
                yield known

    def beliefs(self, derived: SessionizedBucket, cells: int) -> Iterator[tuple[Users, Belief]]:
        """The belief about as many users at a time as leave room for `cells` numbers each."""
        # A belief holds two numbers for each move, and many for each variable of a network.
        cells += 2 * int(self.predictor.graph.allowed.sum())
        cells += _CELLS_PER_VARIABLE * len(derived.variables)
        for users in derived.partitions(sequences=True, most=max(1, _CHUNK_CELLS // cells)):
            yield users, self.predictor.posterior(users.statistics, past=self.future.query.past)

    def finish(self, sums: ForecastSums, sample: Statistics | None = None) -> Projection:
        """Add the users who have not signed up yet to the sums of all buckets.

        They are modelled on the snapshot's `SAMPLE`, which a caller may have drawn already.
        """
        names = sorted(sums.groups, key=lambda group: (group is None, group))
        groups = {group: sums.groups[group] for group in names}
        if self.snapshot.spec.is_calendar_forecast:
            self._add_newcomers(groups, sample or self.snapshot.sample(*SAMPLE))
        parts = {
            group: Projection(self.measures, own_sums, self.shocks, {})
            for group, own_sums in groups.items()
        }
        everyone = reduce(_add_each, groups.values())
        return Projection(self.measures, everyone, self.shocks, parts if self.split else {})

    def _add_newcomers(self, groups: dict[Group, list[Any]], sample: Statistics) -> None:
        """Each stand-in joins the group of the user whom it copies."""
        window, query, steps = self.snapshot.window, self.future.query, self.future.steps
        totals: list[TotalsSums] = [sums[0] for sums in groups.values()]
        signups = np.sum([sums.signups[:-steps] for sums in totals], axis=0)
        observed = ~np.isin(window.periods[:-1], self.snapshot.spec.unobserved)
        signups = np.interp(np.arange(len(signups)), np.flatnonzero(observed), signups[observed])
        everyone = Newcomers.expect(sample, signups, int(window.end), steps, self.future.signups)
        values = feature_column(everyone.users.features[self.split]) if self.split else None
        for group, members in split_users(values, len(everyone.users)):
            for newcomers in everyone.chunks(members):
                belief = self.predictor.posterior(newcomers.users, past=query.past)
                chances = newcomers.distribution(belief, query.seed, query.tolerance)
                new = NewUsers(newcomers, belief, chances)
                for measure, own_sums in zip(self.measures, groups[group], strict=True):
                    measure.add_new(own_sums, new)


def project(
    snapshot: Snapshot,
    model: FittedModel | Predictor,
    future: Future,
    measures: Sequence[Measure[Any]] = (),
    *,
    split: str | None = None,
    threads: int | None = None,
) -> Projection:
    """Forecast the users of `snapshot`, and those yet to sign up, and sum `measures` over them.

    The totals are always summed. Their intervals come from the shocks of a `FittedModel`. `split`
    names a feature, for each of whose values the measures are summed too.
    """
    [projection] = project_each([Projector.of(snapshot, model, future, measures, split)], threads)
    return projection


def project_each(projectors: Sequence[Projector], threads: int | None) -> list[Projection]:
    """Make several projections of one snapshot, reading each of its buckets once."""
    snapshot = projectors[0].snapshot

    def sum_bucket(bucket: int) -> list[ForecastSums]:
        derived = snapshot.derive(bucket)
        return [projector.sum_bucket(bucket, derived) for projector in projectors]

    sums = reduce(_add_each, map_threads(sum_bucket, range(snapshot.buckets), threads))
    sample = snapshot.sample(*SAMPLE) if snapshot.spec.is_calendar_forecast else None
    return [projector.finish(own, sample) for projector, own in zip(projectors, sums, strict=True)]


def _add_each(left: Sequence[Sums | ForecastSums], right: Sequence[Any]) -> list[Any]:
    return list(map(operator.add, left, right))


def _with_group(table: pa.Table, group: Group) -> pa.Table:
    return table.add_column(0, "group", pa.repeat(pa.scalar(group, "string"), len(table)))
