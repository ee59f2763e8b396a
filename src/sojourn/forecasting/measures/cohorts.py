"""Each cohort's share in each state, by age: as observed, and then as forecast."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats, Ints
from sojourn.core.graph import Graph
from sojourn.forecasting.measures.measure import KnownUsers, Measure, Sums
from sojourn.forecasting.measures.totals import TotalsForecast
from sojourn.forecasting.timeline import Timeline
from sojourn.kernels.totals.tally import add_shifted
from sojourn.sessions.cohorts import CohortGrid, observed_shares
from sojourn.sessions.derive import SessionizedBucket


@dataclass(frozen=True, eq=False)
class CohortSums(Sums):
    changes: Ints
    """What was observed, as `count_cohorts` lays it out."""
    expected: Floats
    """(cohorts, ages, states): expected users at the ages still to come."""


@dataclass(frozen=True, eq=False)
class Cohorts(Measure[CohortSums]):
    timeline: Timeline
    grid: CohortGrid
    graph: Graph

    def start(self, users: SessionizedBucket) -> CohortSums:
        ages = self.grid.ages + (self.timeline.steps if self.timeline.past else 0)
        expected = np.zeros((len(self.grid.names), ages, len(self.graph.states)))
        return CohortSums(users.cohort_changes(), expected)

    def add_known(self, sums: CohortSums, known: KnownUsers) -> None:
        if self.timeline.past and (past := known.users.logged):
            cohort = self.grid.cohort_of(past.first.astype(float), past.signup.astype(float))
            age = np.diff(past.offsets)
            add_shifted(known.probability, np.ones(len(age)), cohort, age, sums.expected)

    def tables(self, sums: CohortSums, totals: TotalsForecast) -> dict[str, pa.Table]:
        grid, window, states = self.grid, self.timeline.window, self.graph.states
        ages_ahead = (0, 0), (0, sums.expected.shape[1] - grid.ages), (0, 0)
        changes, settled = sums.changes[:, :, :-1]
        present = np.pad(changes.cumsum(axis=1), ages_ahead)
        observed = present.sum(axis=2)
        forecast = np.rint(sums.expected.sum(axis=2)).astype(np.int64)
        if len(window.periods) - 1 > grid.ages:
            forecast[:, grid.ages :] = 0  # Older users were observed there, but not counted.
        if self.timeline.is_dated:
            shares = (present + sums.expected) / np.maximum(observed + forecast, 1)[..., None]
        else:
            exits = (self.graph.allowed & ~np.eye(len(states), dtype=bool)).sum(axis=1)
            shares = observed_shares(present, np.pad(settled, ages_ahead), exits == 0)

        cohort, age = np.nonzero(observed + forecast)
        columns = {
            "cohort": pa.array(grid.names[cohort], from_pandas=True),
            "age": age * (grid.step / window.clock.unit) if window.clock.continuous else age,
            "users": observed[cohort, 0],
            "observed": observed[cohort, age],
            "forecast": forecast[cohort, age],
        }
        columns |= {f"p_{state}": shares[cohort, age, index] for index, state in enumerate(states)}
        return {"cohorts": pa.table(columns)}
