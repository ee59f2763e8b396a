"""The rows and columns of the cohort table, and the observed share of users in each state.

A *cohort* is the users who began in one period, and their *age* is the time since. A *position* is
a period's number or, in continuous time, an instant.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Bools, Floats, Ints
from sojourn.core.time import Clock
from sojourn.core.window import Window

_MAX_COHORTS = 400
_MAX_AGES = 3_660
_MAX_CELLS = 2_000_000
_CONTINUOUS_AGES = 100
_CALENDAR_PERIODS = ["day", "week", "month", "quarter", "year"]


@dataclass(frozen=True, eq=False)
class CohortGrid:
    """Cohorts are the job's periods, or longer ones where those would make the table huge."""

    names: Array
    """Each cohort's first day or number, then NaT or NaN for users who signed up before the log."""
    starts: Floats
    """The position at which each cohort begins."""
    opening: float
    """The log's first position."""
    step: float
    """The distance between ages, in positions."""
    ages: int
    """How many ages the table has."""

    @classmethod
    def of(cls, window: Window, states: int) -> Self:
        """The grid for a window. The more `states` there are, the fewer cohorts fit."""
        clock = window.clock
        if clock.continuous:
            span = (window.as_of - window.first) / clock.unit
            length = round_step(span / _CONTINUOUS_AGES)
            step, ages = length * clock.unit, int(span / length) + 1
        else:
            length = 0.0 if isinstance(clock.period, str) else clock.period
            step, ages = 1.0, min(len(window.periods) - 1, _MAX_AGES)

        max_cohorts = max(2, min(_MAX_COHORTS, _MAX_CELLS // (ages * states)))
        for cohort_clock in _ever_longer_periods(clock, length):
            first = cohort_clock.period_of(window.first if clock.continuous else window.starts[0])
            last = cohort_clock.period_of(math.nextafter(window.as_of, -math.inf))
            if last - first < max_cohorts:
                break
        cohorts = np.arange(first, last + 1)
        starts = cohort_clock.starts(cohorts)
        if not clock.continuous:
            starts = window.periods[0] + np.searchsorted(window.starts, starts).astype(np.float64)
        before_log = np.datetime64("NaT", "D") if clock.timezone else np.nan
        names = np.append(cohort_clock.names(cohorts), before_log)
        return cls(names, starts, window.opening, step, ages)

    def cohort_of(self, start: Floats, signup: Floats) -> Ints:
        """Each user's index in `names`, from the positions of their path's start and signup."""
        cohort = np.searchsorted(self.starts[1:], start, side="right")
        return np.where(signup < self.opening, len(self.starts), cohort)


def _ever_longer_periods(clock: Clock, length: float) -> Iterator[Clock]:
    """The periods to try for cohorts. On a numeric axis, the first is of this `length`."""
    if clock.timezone:
        shortest = "month" if clock.continuous else str(clock.period)
        for period in _CALENDAR_PERIODS[_CALENDAR_PERIODS.index(shortest) :]:
            yield Clock(period, clock.timezone, clock.week_start)
    else:
        for power in count():
            yield Clock(float(f"{length * 10**power:.12g}"), None)


def round_step(least: float) -> float:
    """The smallest number of at least `least` that is 1, 2 or 5 times a power of ten."""
    power = math.floor(math.log10(max(least, 1e-9)))
    steps = [float(f"{digit}e{power}") for digit in (1, 2, 5, 10)]
    return min(step for step in steps if step >= least)


def observed_shares(present: Ints, settled: Ints, absorbing: Bools) -> Floats:
    """(cohorts, ages, states): the share of each cohort in each state.

    `present` counts users followed at an age, and `settled` those who enter their last state then.
    Follow-up often stops at an absorbing state, so the share absorbed is a Kaplan-Meier estimate,
    and the rest is split as the users still followed are. With no censoring, these are raw shares.
    """
    unabsorbed = present * ~absorbing
    absorbed = settled * absorbing
    at_risk = np.maximum((unabsorbed + absorbed).sum(axis=2, keepdims=True), 1)
    staying = 1 - absorbed.sum(axis=2, keepdims=True) / at_risk
    survival = np.cumprod(np.insert(staying, 0, 1.0, axis=1)[:, :-1], axis=1)  # Up to each age.
    return survival * unabsorbed / at_risk + np.cumsum(survival * absorbed / at_risk, axis=1)
