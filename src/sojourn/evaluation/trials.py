"""Forecasting from one cut-off, with models and baselines side by side."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.config import Job
from sojourn.core.sequences import Sequences
from sojourn.core.statistics import Statistics
from sojourn.evaluation.baselines import CohortCurve, naive_totals
from sojourn.evaluation.scores import Graded, Trial
from sojourn.forecasting.newcomers import Newcomers
from sojourn.models.forecaster import Forecaster
from sojourn.models.shocks import Shocks

_CHUNK_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Actuals:
    """What happened in each period from `opening`."""

    opening: int
    totals: Floats
    """(periods, states)"""
    signups: Floats

    @classmethod
    def of(cls, users: Sequences, opening: int, end: int, states: int) -> Self:
        periods = end - opening
        totals = np.bincount(
            (users.period - opening) * states + users.states, None, periods * states
        )
        signups = np.bincount(users.first - opening, users.signup >= opening, periods)
        return cls(opening, totals.reshape(periods, states) * 1.0, signups * 1.0)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.opening, self.totals + other.totals, self.signups + other.signups)


def outcomes(now: Sequences, users: Ints, cutoff: int, steps: int) -> Ints:
    """(users, steps): their states from the cut-off on."""
    return now.states[(now.offsets[users] + cutoff - now.first[users])[:, None] + np.arange(steps)]


@dataclass(frozen=True, eq=False)
class Contest:
    """`sample` holds users as they stood at the cut-off."""

    job: Job
    retained: Bools
    actuals: Actuals
    sample: Statistics
    cutoff: int
    steps: int
    tolerance: float

    def run(
        self,
        models: Mapping[str, Forecaster],
        users: Iterable[tuple[Statistics, Ints]],
        shocks: Mapping[str, Shocks],
    ) -> list[Trial]:
        """`users` yields all who were known then, with their outcomes."""
        assert self.sample.sequences
        known, steps = self.cutoff - self.actuals.opening, self.steps
        actual, signups = self.actuals.totals[known : known + steps], self.actuals.signups[:known]
        curve = CohortCurve.fit(self.sample.sequences, len(self.retained))
        grades = [self._grade(models, curve, *it) for it in _chunks(users, actual.size)]
        *graded, by_curve = (reduce(operator.add, it) for it in zip(*grades, strict=True))
        newcomers = Newcomers.expect(self.sample, signups, self.cutoff, steps, None)

        trials = []
        for (name, model), own in zip(models.items(), graded, strict=True):
            new, error = newcomers.totals(model, self.job, self.tolerance)
            total, variance = own.expected + new, own.variance + new + error**2
            interval = shocks[name].interval(total, variance) if name in shocks else None
            trials.append(Trial(name, self.cutoff, actual, total, interval, own))
        total = by_curve.expected + curve.new(signups, steps)
        trials.append(Trial("cohort curve", self.cutoff, actual, total, graded=by_curve))
        naive = naive_totals(self.actuals.totals[:known], steps, self.job.model.period)
        return trials + [Trial(name, self.cutoff, actual, total) for name, total in naive.items()]

    def _grade(
        self, models: Mapping[str, Forecaster], curve: CohortCurve, users: Statistics, outcome: Ints
    ) -> list[Graded]:
        assert users.sequences
        horizons, job = np.arange(1, self.steps + 1), self.job
        forecasts = [
            model.posterior(users, job.forecast.past).distribution(
                horizons, seed=job.model.seed, tolerance=self.tolerance
            )
            for model in models.values()
        ]
        forecasts.append(curve.users(users.sequences, self.steps))
        return [Graded.of(it, outcome, self.retained) for it in forecasts]


def _chunks(
    users: Iterable[tuple[Statistics, Ints]], cells: int
) -> Iterable[tuple[Statistics, Ints]]:
    size = max(1, _CHUNK_CELLS // cells)
    for statistics, outcome in users:
        for first in range(0, len(statistics), size):
            yield statistics[first : first + size], outcome[first : first + size]
