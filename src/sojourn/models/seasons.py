"""Which recurring patterns a log is long enough to show."""

import numpy as np

from sojourn.core.arrays import Ints
from sojourn.core.sections import PERIODS_PER_YEAR
from sojourn.core.time import Clock


def shows_weekdays(clock: Clock, periods: int) -> bool:
    return clock.period == "day" and periods >= 21


def shows_months(clock: Clock, periods: int) -> bool:
    year = PERIODS_PER_YEAR.get(str(clock.period), 1)
    return year > 1 and periods >= 1.5 * year


def months_of(clock: Clock, periods: Ints) -> Ints:
    """Counted from January 1970. A week is in the month that has most of its days."""
    middle = np.timedelta64(3 * (clock.period == "week"), "D")
    return (clock.names(periods) + middle).astype("M8[M]").astype(np.int64)
