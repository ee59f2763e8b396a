"""The patterns that recur in the calendar, for activity, states and signups alike.

Each function takes periods as the job's clock numbers them.
"""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.sections import PERIODS_PER_YEAR
from sojourn.core.time import Clock


def shows_weekdays(clock: Clock, periods: int) -> bool:
    """Whether a log of that many periods is long enough to show a weekly pattern."""
    return clock.period == "day" and periods >= 21


def shows_seasons(clock: Clock, periods: int, years: float = 1.5) -> bool:
    """Whether a log of that many periods spans the `years` that a yearly pattern needs."""
    year = PERIODS_PER_YEAR.get(str(clock.period), 1)
    return year > 1 and periods >= years * year


def weekday_columns(days: Ints, first: int = 0) -> Floats:
    """(7, days) indicators of the weekday, beginning `first` days after Monday."""
    # Day 0 is a Thursday.
    return ((days + 3 - first) % 7 == np.arange(7)[:, None]).astype(np.float64)


def months_of(clock: Clock, periods: Ints) -> Ints:
    """Months since January 1970. A week is in the month that has most of its days."""
    middle = np.timedelta64(3 if clock.period == "week" else 0, "D")
    return (clock.names(periods) + middle).astype("M8[M]").astype(np.int64)


def month_columns(clock: Clock, periods: Ints) -> Floats:
    """(12, periods) indicators of the month, from January."""
    first = periods.min()
    month = months_of(clock, np.arange(first, periods.max() + 1)) % 12
    return (month[periods - first] == np.arange(12)[:, None]).astype(np.float64)


def harmonic_columns(clock: Clock, periods: Ints, harmonics: int) -> Floats:
    """(2 * harmonics, periods): the cosines and then the sines of the year's first harmonics."""
    year = PERIODS_PER_YEAR.get(str(clock.period), 1)
    angles = 2 * np.pi * (np.outer(1 + np.arange(harmonics), periods) / year)
    return np.vstack([np.cos(angles), np.sin(angles)])
