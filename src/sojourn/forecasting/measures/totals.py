"""The expected number of users in each state. Every projection has this measure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats
from sojourn.forecasting.measures.measure import KnownUsers, Measure, NewUsers, Sums
from sojourn.forecasting.timeline import Timeline
from sojourn.models.shocks import Shocks
from sojourn.sessions.derive import SessionizedBucket


@dataclass(frozen=True, eq=False)
class TotalsSums(Sums):
    """The first four are (horizons, states)."""

    existing: Floats
    """The expected number of known users."""
    variance: Floats
    """The variance of that number, if users were independent."""
    new: Floats
    """The expected number of users who have not signed up yet."""
    signup_error: Floats
    """How much `new` grows if signups come in one deviation high."""
    signups: Floats
    """(past periods + horizons,) as observed, and then as expected."""


@dataclass(frozen=True, eq=False)
class TotalsForecast:
    """The totals of one group, or of everyone, with their intervals."""

    sums: TotalsSums
    shocks: Shocks

    @cached_property
    def expected(self) -> Floats:
        """(horizons, states), new users included."""
        return self.sums.existing + self.sums.new

    @cached_property
    def interval(self) -> tuple[Floats, Floats]:
        """The low and the high end of the 80% interval of `expected`."""
        newcomers_variance = self.sums.new + self.sums.signup_error**2
        return self.shocks.interval(self.expected, self.sums.variance + newcomers_variance)


@dataclass(frozen=True, eq=False)
class Totals(Measure[TotalsSums]):
    timeline: Timeline
    states: tuple[str, ...]

    def start(self, users: SessionizedBucket) -> TotalsSums:
        by_state = (np.zeros((self.timeline.steps, len(self.states))) for _ in range(4))
        return TotalsSums(*by_state, signups=np.zeros(self.timeline.past + self.timeline.steps))  # type: ignore[misc]

    def add_known(self, sums: TotalsSums, known: KnownUsers) -> None:
        expected = np.einsum("uhs->hs", known.probability)
        squares = np.einsum("uhs,uhs->hs", known.probability, known.probability)
        sums.existing[:] += expected
        sums.variance[:] += np.maximum(expected - squares, 0)
        if self.timeline.past and (past := known.users.logged):
            opening = self.timeline.opening
            joined_in_log = past.signup >= opening
            sums.signups[:] += np.bincount(past.first - opening, joined_in_log, len(sums.signups))

    def add_new(self, sums: TotalsSums, new: NewUsers) -> None:
        newcomers = new.newcomers
        expected, error = newcomers.sum(new.probability)
        sums.new[:] += expected
        sums.signup_error[:] += error
        signups = np.bincount(newcomers.shift, newcomers.weight, self.timeline.steps)
        sums.signups[self.timeline.past :] += signups

    def tables(self, sums: TotalsSums, totals: TotalsForecast) -> dict[str, pa.Table]:
        low, high = totals.interval
        columns = {
            "state": self.states * self.timeline.steps,
            "expected": totals.expected.ravel(),
            "low": low.ravel(),
            "high": high.ravel(),
            "existing": sums.existing.ravel(),
            "new": sums.new.ravel(),
        }
        return {"totals": self.timeline.table(columns, repeats=len(self.states))}
