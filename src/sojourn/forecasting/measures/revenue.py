"""What the users brought in each period, and what they are expected to."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats
from sojourn.forecasting.measures.measure import KnownUsers, Measure, NewUsers, Sums
from sojourn.forecasting.measures.totals import TotalsForecast
from sojourn.forecasting.timeline import Timeline
from sojourn.forecasting.value import Value
from sojourn.sessions.derive import SessionizedBucket


@dataclass(frozen=True, eq=False)
class RevenueSums(Sums):
    actual: Floats
    """(past periods,)"""
    existing: Floats
    """(horizons,) expected from known users."""
    new: Floats
    """(horizons,) expected from users who have not signed up yet."""


@dataclass(frozen=True, eq=False)
class Revenue(Measure[RevenueSums]):
    timeline: Timeline
    value: Value

    def start(self, users: SessionizedBucket) -> RevenueSums:
        steps = self.timeline.steps
        return RevenueSums(np.zeros(self.timeline.past), np.zeros(steps), np.zeros(steps))

    def add_known(self, sums: RevenueSums, known: KnownUsers) -> None:
        revenue = self.value.expected(known.users.statistics, known.probability)
        sums.existing[:] += revenue.sum(axis=0)
        if self.timeline.past and (past := known.users.logged):
            period = past.period - self.timeline.opening
            sums.actual[:] += np.bincount(period, self.value.actual(past), self.timeline.past)

    def add_new(self, sums: RevenueSums, new: NewUsers) -> None:
        revenue = self.value.expected(new.newcomers.users, new.probability)
        sums.new[:] += new.newcomers.sum(revenue[:, :, None])[:, 0]

    def tables(self, sums: RevenueSums, totals: TotalsForecast) -> dict[str, pa.Table]:
        """The interval is as wide, in proportion, as that of the users who bring the revenue in."""
        expected, worth = sums.existing + sums.new, np.abs(self.value.by_state)
        scale = expected / np.maximum(totals.expected @ worth, 1e-300)
        low, high = np.sort([bound @ worth * scale for bound in totals.interval], axis=0)
        columns = {"revenue": np.append(sums.actual, expected)}
        unknown = np.full(self.timeline.past, np.nan)
        ahead = {"low": low, "high": high, "existing": sums.existing, "new": sums.new}
        for name, values in ahead.items():
            columns[name] = pa.array(np.append(unknown, values), from_pandas=True)
        return {"revenue": self.timeline.table(columns, past=self.timeline.past)}
