"""From one bucket's histories to its users' statistics, as of a date."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Ints
from sojourn.core.cohorts import CohortGrid
from sojourn.core.config import Job
from sojourn.core.rules import Rules
from sojourn.core.statistics import Statistics
from sojourn.core.survey import Survey
from sojourn.core.time import When
from sojourn.core.window import Window
from sojourn.kernels.paths import (
    Axis,
    Machine,
    Paths,
    count_cohorts,
    count_moves,
    last_known,
    trace_paths,
)
from sojourn.storage.history import Histories
from sojourn.storage.summary import Users

_PARTITION_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that a bucket must know of the job and of the rest of the log."""

    window: Window
    rules: Rules
    grid: CohortGrid
    axis: Axis

    @classmethod
    def of(cls, job: Job, survey: Survey, as_of: When | None) -> Self:
        window = Window.of(job, survey, as_of)
        rules = Rules.of(job, survey.labels, window.as_of)
        clock, timeout = window.clock, job.timeout
        if timeout and not clock.continuous:
            lapses = clock.starts(window.periods + 1, earlier_by=timeout)
        else:
            lapses = window.starts
        axis = Axis(
            window.first,
            window.as_of,
            float(window.periods[0]) if len(window.periods) else 0.0,
            window.starts,
            lapses,
            float(round((timeout or 0) * clock.unit) if clock.timezone else timeout or 0),
            job.input.follow_up == "last_event",
        )
        return cls(window, rules, CohortGrid.of(window, len(rules.states)), axis)


def trace(histories: Histories, recipe: Recipe) -> tuple[Paths, Ints]:
    rules = recipe.rules
    machine = Machine(rules.action, rules.active, rules.inactive, rules.times_out)
    return trace_paths(histories.offsets, histories.time, histories.value, recipe.axis, machine)


def last_features(histories: Histories, first: float, as_of: float) -> dict[str, pa.Array]:
    """Each user's last value of each feature before `as_of`."""
    features = {}
    for name, values in histories.features.items():
        rank = values
        if values.type == pa.string():
            encoded = values.dictionary_encode()
            rank = pc.rank(encoded.dictionary).cast(pa.float64()).take(encoded.indices)
        rank = rank.to_numpy(zero_copy_only=False, writable=True)
        rows = last_known(histories.offsets, histories.time, rank, first, as_of)
        features[name] = values.take(pa.array(rows, mask=rows < 0))
    return features


def join_profiles(
    histories: Histories, profiles: Histories, as_of: float
) -> tuple[dict[str, pa.Array], Ints]:
    """Features of the users table for each user of the log, and its rows as `trace` counts them."""
    match = pc.index_in(histories.user_id, value_set=profiles.user_id)
    features = last_features(profiles, -np.inf, as_of)
    matched = np.zeros(len(profiles.key), np.bool_)
    matched[match.drop_null().to_numpy()] = True
    known = profiles.time < as_of
    unmatched = known & ~np.repeat(matched, np.diff(profiles.offsets))
    rows = np.array([known.sum(), unmatched.sum(), 0])
    return {name: values.take(match) for name, values in features.items()}, rows


def partition_users(
    histories: Histories, paths: Paths, features: Mapping[str, pa.Array], recipe: Recipe
) -> Iterator[Users]:
    """The users who have a path, in groups whose dense counts stay small."""
    clock, states = recipe.window.clock, len(recipe.rules.states)
    seen = np.flatnonzero(np.diff(paths.offsets))
    size = _PARTITION_CELLS // (states * states + 8 + len(features))
    for begin in range(0, len(seen), size):
        users = seen[begin : begin + size]
        first, last = paths.offsets[users], paths.offsets[users + 1] - 1
        unit = clock.unit if clock.continuous else 1.0
        statistics = Statistics(
            *count_moves(paths, users, states, not clock.continuous, unit),
            paths.state[last],
            histories.key[users],
            {name: it.take(users).to_numpy(zero_copy_only=False) for name, it in features.items()},
        )
        user_id = histories.user_id.take(users)
        start, since = paths.position[first], paths.position[last]
        yield Users(user_id, start, since, paths.end[users], statistics)


def cohort_changes(paths: Paths, recipe: Recipe) -> Ints:
    """The table of `count_cohorts`, which can be summed over buckets."""
    grid, users = recipe.grid, np.flatnonzero(np.diff(paths.offsets))
    table = np.zeros((2, len(grid.names), grid.ages + 1, len(recipe.rules.states)), np.int32)
    cohort = grid.cohort_of(paths.position[paths.offsets[users]])
    count_cohorts(paths, users, cohort, grid.step, recipe.axis.to_last_event, table)
    return table
