"""Sums over a group of users: what they did, and what they are expected to do."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.config import Job
from sojourn.core.graph import mark_states
from sojourn.core.sequences import Sequences
from sojourn.core.statistics import Statistics
from sojourn.forecasting.newcomers import Newcomers
from sojourn.forecasting.value import Value
from sojourn.kernels.totals.tally import MEASURES, add_shifted, tally_sequences
from sojourn.models.forecaster import Belief, Forecaster
from sojourn.sessions.spec import SessionSpec
from sojourn.storage.summary import Summary, Users

_SIMULATED_USERS, _MOST_COPIES = 50_000, 50
_LONG_AGO = -(10**9)


@dataclass(frozen=True, eq=False)
class Outlook:
    """Arrays by past period have `actual` in their name, and the rest are by horizon."""

    changes: Ints
    """The observed cohort table, as `count_cohorts` fills it."""
    cohorts: Floats
    """(cohorts, ages, states): expected users at the ages still to come."""
    existing: Floats
    """(horizons, states + 1): expected users, and last their revenue."""
    variance: Floats
    """(horizons, states): of those users, if they were independent."""
    new: Floats
    """As `existing`, for users who have not signed up yet."""
    signup_error: Floats
    """How much `new` grows if signups come in one deviation high."""
    signups: Floats
    """(periods + horizons,)"""
    tally: Floats
    """(periods + horizons, measures + states): as observed, and then as simulated."""
    actual_revenue: Floats

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) + it for name, it in vars(other).items()))


@dataclass(frozen=True, eq=False)
class Projector:
    """Adds users to an `Outlook`."""

    job: Job
    spec: SessionSpec
    model: Forecaster
    retained: Bools
    value: Value | None
    copies: int
    """How many futures to simulate for each user."""

    @classmethod
    def of(
        cls,
        job: Job,
        summary: Summary,
        spec: SessionSpec,
        model: Forecaster,
        sample: Statistics | None,
    ) -> Self:
        graph, value = summary.graph, None
        if job.forecast.value:
            named = [mark_states(it, graph.states, "[forecast].value") for it in job.forecast.value]
            value = Value(np.array(list(job.forecast.value.values())) @ np.array(named))
        elif sample and sample.sequences and job.input.amount:
            priced = job.input.amount_per == "period"
            value = Value.from_amounts(sample.sequences, len(graph.states), priced)
        copies = min(_MOST_COPIES, -(-_SIMULATED_USERS // summary.users))
        return cls(job, spec, model, summary.retained(job), value, copies)

    @property
    def periods(self) -> int:
        """How many past periods are tallied: none unless everyone is forecast period by period."""
        return len(self.spec.window.periods) - 1 if self.job.is_calendar_forecast else 0

    def empty(self, changes: Ints) -> Outlook:
        grid, states, steps = self.spec.grid, len(self.retained), len(self.job.horizons)
        ages = grid.ages + steps * self.job.is_calendar_forecast
        return Outlook(
            changes,
            np.zeros((len(grid.names), ages, states)),
            existing=np.zeros((steps, states + 1)),
            variance=np.zeros((steps, states)),
            new=np.zeros((steps, states + 1)),
            signup_error=np.zeros((steps, states + 1)),
            signups=np.zeros(self.periods + steps),
            tally=np.zeros((self.periods + steps, len(MEASURES) + states)),
            actual_revenue=np.zeros(self.periods),
        )

    def revenue(self, users: Statistics, probability: Floats) -> Floats:
        """(users, horizons)"""
        assert self.value
        assert users.sequences
        return np.einsum("uhs,us->uh", probability, self.value.of(users.sequences))

    def add_existing(
        self, outlook: Outlook, some: Users, belief: Belief, probability: Floats
    ) -> None:
        users, expected = some.statistics, np.einsum("uhs->hs", probability)
        outlook.existing[:, :-1] += expected
        outlook.variance[:] += np.maximum(
            expected - np.einsum("uhs,uhs->hs", probability, probability), 0
        )
        if self.value:
            outlook.existing[:, -1] += self.revenue(users, probability).sum(axis=0)
        if not self.periods or not (past := some.logged):
            return
        ones, opening = np.ones(len(users)), self.spec.window.periods[0]
        cohort = self.spec.grid.cohort_of(past.first * 1.0, past.signup * 1.0)
        add_shifted(probability, ones, cohort, np.diff(past.offsets), outlook.cohorts)
        self._tally(outlook, past, belief, ones)
        outlook.signups[:] += np.bincount(
            past.first - opening, past.signup >= opening, len(outlook.signups)
        )
        if self.value:
            known = self.value.by_state[past.states] if self.job.forecast.value else past.amounts
            outlook.actual_revenue[:] += np.bincount(past.period - opening, known, self.periods)

    def add_new(self, outlook: Outlook, newcomers: Newcomers) -> None:
        users, asked = newcomers.users, self.job.forecast
        assert users.sequences
        belief = self.model.posterior(users, past=asked.past)
        probability = newcomers.distribution(belief, self.job.model.seed, asked.tolerance)
        revenue = self.revenue(users, probability) if self.value else 0 * probability[:, :, 0]
        new, error = newcomers.sum(np.dstack([probability, revenue]))
        outlook.new[:] += new
        outlook.signup_error[:] += error
        outlook.signups[self.periods :] += np.bincount(newcomers.shift, newcomers.weight, len(new))
        self._tally(outlook, users.sequences, belief, newcomers.weight)

    def _tally(self, outlook: Outlook, past: Sequences, belief: Belief, weight: Floats) -> None:
        opening, steps = self.spec.window.periods[0], len(self.job.horizons)
        joins, last = past.signup >= opening, np.full(len(weight), _LONG_AGO)
        known = past.offsets, past.states, past.first - opening, joins
        tally_sequences(*known, weight, self.retained, last, outlook.tally)
        offsets, start = np.arange(len(weight) + 1) * steps, past.end - opening
        for copy in range(self.copies):
            future = belief.simulate(steps, self.job.model.seed + copy).ravel()
            simulated = offsets, future, start, np.zeros_like(joins), weight / self.copies
            tally_sequences(*simulated, self.retained, last.copy(), outlook.tally)
