"""The grid of the cohort table, and the shares on it."""

import math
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
_CALENDAR = ["day", "week", "month", "quarter", "year"]


@dataclass(frozen=True, eq=False)
class CohortGrid:
    """Cohorts are the job's periods, or longer ones where those would make the table huge."""

    names: Array
    """The last is missing (NaT or NaN): it is for users who signed up before the log."""
    starts: Floats
    """The position at which each cohort begins."""
    opening: float
    """The log's first position."""
    step: float
    """Between ages, in positions."""
    ages: int

    @classmethod
    def of(cls, window: Window, states: int) -> Self:
        clock = window.clock
        if clock.continuous:
            span = (window.as_of - window.first) / clock.unit
            length = round_step(span / 100)
            step, ages = length * clock.unit, int(span / length) + 1
        else:
            length = 0.0 if isinstance(clock.period, str) else clock.period
            step, ages = 1.0, min(len(window.periods) - 1, _MAX_AGES)

        most = max(2, min(_MAX_COHORTS, _MAX_CELLS // (ages * states)))
        finest = "month" if clock.continuous else str(clock.period)
        for period in (
            _CALENDAR[_CALENDAR.index(finest) :]
            if clock.timezone
            else (float(f"{length * 10**power:.12g}") for power in count())
        ):
            coarse = Clock(period, clock.timezone)
            first = coarse.period_of(window.first if clock.continuous else window.starts[0])
            last = coarse.period_of(math.nextafter(window.as_of, -math.inf))
            if last - first < most:
                break
        cohorts = np.arange(first, last + 1)
        starts = coarse.starts(cohorts)
        if not clock.continuous:
            starts = window.periods[0] + np.searchsorted(window.starts, starts).astype(np.float64)
        names = np.append(
            coarse.names(cohorts), np.datetime64("NaT", "D") if clock.timezone else np.nan
        )
        return cls(names, starts, window.opening, step, ages)

    def cohort_of(self, start: Floats, signup: Floats) -> Ints:
        cohort = np.searchsorted(self.starts[1:], start, side="right")
        return np.where(signup < self.opening, len(self.starts), cohort)


def round_step(least: float) -> float:
    """1, 2 or 5 times a power of ten."""
    power = math.floor(math.log10(max(least, 1e-9)))
    return min(step for digit in (1, 2, 5, 10) if (step := float(f"{digit}e{power}")) >= least)


def observed_shares(present: Ints, settled: Ints, absorbing: Bools) -> Floats:
    """(cohorts, ages, states): the share of each cohort in each state.

    `present` counts users followed at an age, and `settled` those who enter their last state then.
    Follow-up often stops at an absorbing state, so the share absorbed is a Kaplan-Meier estimate,
    and the rest is split as the users still followed are. With no censoring, these are raw shares.
    """
    moving, absorbed = present * ~absorbing, settled * absorbing
    at_risk = np.maximum((moving + absorbed).sum(axis=2, keepdims=True), 1)
    staying = 1 - absorbed.sum(axis=2, keepdims=True) / at_risk
    before = np.cumprod(np.insert(staying, 0, 1.0, axis=1)[:, :-1], axis=1)
    return before * moving / at_risk + np.cumsum(before * absorbed / at_risk, axis=1)
