"""From one bucket's histories to its users' statistics, as of a date."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats, Ints
from sojourn.core.sections import AMOUNT, EVENT_ID
from sojourn.core.sequences import Sequences
from sojourn.core.statistics import Statistics
from sojourn.history.histories import Histories
from sojourn.kernels.events.paths import Paths, count_cohorts, count_moves
from sojourn.kernels.events.sequences import expand_paths, place_events
from sojourn.sessions.joining import join_paths, with_joined_users
from sojourn.sessions.profiles import join_profiles, last_features
from sojourn.sessions.rules import IGNORED, Join
from sojourn.sessions.spec import SessionSpec
from sojourn.sessions.tracing import spell_ends, trace
from sojourn.sessions.variables import Seen, count_rows, observe
from sojourn.sources.buffers import wrap
from sojourn.storage.summary import Users

_PARTITION_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Derived:
    """One bucket, with each user's path."""

    spec: SessionSpec
    histories: Histories
    paths: Paths
    signup: Floats
    """The position of each user's signup; infinite if unknown."""
    features: Mapping[str, pa.Array]
    seen: Ints
    """The users to go on with: at first, all who have a path."""
    rows: Ints
    """For each table, as `trace_paths` counts them."""
    variables: list[Seen]
    """If the job is a network."""

    @classmethod
    def of(cls, tables: Mapping[str, Histories], spec: SessionSpec) -> Self:
        histories, window = tables["input"], spec.window
        features: dict[str, pa.Array] = {}
        if spec.job.states.join:
            histories = with_joined_users(tables, spec)
        signup_time, other_rows = np.full(len(histories.key), np.inf), []
        if "users" in tables:
            histories, features, signup_time, rows = join_profiles(
                histories, tables["users"], window.as_of
            )
            other_rows.append(rows)
        features = last_features(histories, window.first, window.as_of) | features
        signup = window.positions(signup_time)

        paths, rows = trace(histories, spec, signup)
        if isinstance(spec.outcome, Join):
            paths, began = join_paths(paths, histories.user_id, tables, spec, spec.outcome.table)
            signup = np.minimum(signup, began)
        seen, counted = np.flatnonzero(np.diff(paths.offsets)), [rows, *other_rows]
        specs = [spec, *spec.others]
        variables = [Seen.of(tables, it) for it in specs] if spec.job.is_network else []
        if spec.others or variables:
            counted = [
                rows
                if name == "users"
                else count_rows(tables[name], name, specs, histories.user_id.take(seen))
                for name, rows in zip_longest(tables, counted)
            ]
        return cls(spec, histories, paths, signup, features, seen, np.stack(counted), variables)

    def only(self, users: Ints) -> Self:
        return replace(self, seen=users)

    def partitions(self, sequences: bool = False, most: int = _PARTITION_CELLS) -> Iterator[Users]:
        """Users in groups whose dense counts, and sequences if asked for, stay small."""
        clock, paths, states = self.spec.window.clock, self.paths, len(self.spec.outcome.states)
        unobserved = self.spec.window.unobserved(self.spec.job)
        sequences = (sequences or len(unobserved) > 0) and not clock.continuous
        start = paths.position[paths.offsets[self.seen]]
        cells = (
            states * states + 8 + len(self.features) + sequences * (paths.end[self.seen] - start)
        )
        cells = np.maximum(cells, _PARTITION_CELLS // most).astype(np.int64)
        cuts = np.flatnonzero(np.diff(np.cumsum(cells) // _PARTITION_CELLS)) + 1
        for users in np.split(self.seen, cuts) if len(start) else ():
            first, last = paths.position[paths.offsets[users]], paths.offsets[users + 1] - 1
            signup, unit = (
                np.minimum(self.signup[users], first),
                clock.unit if clock.continuous else 1.0,
            )
            statistics = Statistics(
                *count_moves(paths, users, states, not clock.continuous, unit),
                paths.state[last],
                self.histories.key[users],
                {
                    name: values.take(users).to_numpy(zero_copy_only=False)
                    for name, values in self.features.items()
                },
                self._sequences(users, first.astype(np.int64), signup) if sequences else None,
            )
            user_id, logged = self.histories.user_id.take(wrap(users)), statistics.sequences
            if logged and len(unobserved):
                watched = logged.without(unobserved)
                statistics = Statistics.of_sequences(
                    watched, states, statistics.key, statistics.features
                )
            if self.variables:
                seen = observe(
                    self.variables,
                    user_id,
                    statistics.key,
                    first,
                    paths.end[users],
                    self.spec.job.model.seed,
                )
                statistics = replace(statistics, observations=seen)
            yield Users(user_id, first, paths.position[last], paths.end[users], statistics, logged)

    def cohort_changes(self) -> Ints:
        """The table of `count_cohorts`, which can be summed over buckets."""
        grid, paths, states = self.spec.grid, self.paths, len(self.spec.outcome.states)
        table = np.zeros((2, len(grid.names), grid.ages + 1, states), np.int32)
        cohort = grid.cohort_of(paths.position[paths.offsets[self.seen]], self.signup[self.seen])
        count_cohorts(paths, self.seen, cohort, grid.step, self.spec.axis.to_last_event, table)
        return table

    def _sequences(self, users: Ints, first: Ints, signup: Floats) -> Sequences:
        histories, spec = self.histories, self.spec
        bounds = np.append(0, np.cumsum(self.paths.end[users].astype(np.int64) - first))
        own = slice(histories.offsets[users[0]], histories.offsets[users[-1] + 1])
        counted = (spec.rules.action != IGNORED).take(histories.value[own])
        places = users, first, bounds, spec.axis, spec.midnights
        days, entry = place_events(histories.offsets, histories.time, counted, *places)
        amounts = None
        if AMOUNT in histories.features:
            amounts = self._amounts(own, entry, bounds).astype(np.float32)
        states = expand_paths(self.paths, users, bounds)
        clock = spec.window.clock
        return Sequences(clock, first, signup.astype(np.int64), bounds, states, days, amounts)

    def _amounts(self, own: slice, entry: Ints, bounds: Ints) -> Floats:
        """A row's amount falls in its period or, as a price per period, in all that it covers."""
        histories, window = self.histories, self.spec.window
        amount = histories.features[AMOUNT][own].fill_null(0).to_numpy()
        rows = np.flatnonzero(entry >= 0)
        user = bounds.searchsorted(entry[rows], side="right") - 1
        if EVENT_ID in histories.features:
            ids = histories.features[EVENT_ID][own].take(rows).dictionary_encode().indices
            ids = np.where(ids.is_valid(), ids.fill_null(0), -1 - rows)
            order = np.lexsort((amount[rows], entry[rows], ids, user))
            new = np.append(True, (np.diff(ids[order]) != 0) | (np.diff(user[order]) != 0))
            rows, user = rows[order[new[: len(order)]]], user[order[new[: len(order)]]]
        amounts = np.bincount(entry[rows], amount[rows], bounds[-1] + 1) * 1.0
        if self.spec.job.input.amount_per == "period":
            start, end = histories.time[own][rows], spell_ends(histories, self.spec)[own][rows]
            covered = np.minimum(window.positions(end), window.end) - window.positions(start)
            stop = np.minimum(entry[rows] + covered.astype(np.int64), bounds[user + 1])
            amounts = np.cumsum(amounts - np.bincount(stop, amount[rows], len(amounts))).round(6)
        return amounts[:-1]
