"""What a whole log holds, small enough to merge in one place: its days and its labels.

A *label* is a state or event name. *Strays* are a few rows that a long gap cuts off from the rest
of the log, such as those with a mistyped year.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.time import DAY, Clock

ROWS, FIRST, LAST = range(3)
"""The columns of `Survey.days`."""

_YEAR = 365.25 * DAY
# Rows on one fixed day of this many periods are taken to be dated by period, and not by chance.
_MIN_PERIODS_ON_FIXED_DAY = 4


@dataclass(frozen=True, eq=False)
class Survey:
    """The days and labels of a log, or of any part of it."""

    days: Floats
    """(days, 3): rows, first and last instant of each UTC day with events, in order.

    A numeric axis has one entry for everything.
    """
    labels: dict[str, float]
    """When each state or event name was first seen."""

    @classmethod
    def merge(cls, surveys: Sequence[Self], calendar: bool) -> Self:
        """The survey of several parts together. `calendar` is false on a numeric axis."""
        if len(surveys) == 1:
            return cls(surveys[0].days, dict(sorted(surveys[0].labels.items())))
        labels: dict[str, float] = {}
        for survey in surveys:
            for label, seen in survey.labels.items():
                labels[label] = min(seen, labels.get(label, seen))
        days = np.concatenate([np.empty((0, 3)), *(survey.days for survey in surveys)])
        days = days[np.argsort(days[:, FIRST])]
        day = days[:, FIRST] // DAY if calendar else np.zeros(len(days))
        _, day_starts = np.unique(day, return_index=True)
        rows = np.add.reduceat(days[:, ROWS], day_starts)
        first = days[day_starts, FIRST]
        last = np.maximum.reduceat(days[:, LAST], day_starts)
        return cls(np.column_stack([rows, first, last]), dict(sorted(labels.items())))

    def main_days(self, as_of: float = math.inf) -> Floats:
        """The entries of `days` before `as_of`, less those of strays.

        A stray at the end would move the default `as_of` and turn everyone inactive, so there a
        shorter gap is enough. If `as_of` is given, no row at the end is a stray.
        """
        days = self.days[self.days[:, FIRST] < as_of]
        if len(days) < 3:
            return days
        gap = days[1:, FIRST] - days[:-1, LAST]
        usual_gap = np.quantile(gap, 0.5, method="lower")
        unusual = gap > 10 * usual_gap
        rows = days[:, ROWS].sum()
        rows_before = np.cumsum(days[:-1, ROWS])

        # The longer a gap is, the more rows it may cut off.
        max_strays = np.select(
            [unusual & (gap > 30 * _YEAR), unusual & (gap > 5 * _YEAR)],
            [(rows - 1) / 2, max(1, rows / 100)],
        )
        early_gaps = np.flatnonzero(rows_before <= max_strays)
        start = early_gaps[-1] + 1 if len(early_gaps) else 0
        if as_of != math.inf:
            return days[start:]

        max_strays = np.maximum(max_strays, np.where(unusual & (gap > 60 * DAY), rows / 1000, 0))
        late_gaps = np.flatnonzero(rows - rows_before <= max_strays)
        stop = late_gaps[0] + 1 if len(late_gaps) else len(days)
        return days[start:stop]


def default_as_of(days: Floats, clock: Clock, every_row: bool) -> float:
    """The instant at which a survey's `days` end.

    An unfinished calendar period is left out, unless `every_row` must count.
    """
    last = days[-1, LAST]
    if clock.continuous:
        return clock.after(last)
    period = clock.period_of(last)
    end = clock.start(period + 1)
    if every_row or not clock.timezone:
        return end
    reaches_last_day = clock.local(last).date() == clock.local(end - 1).date()
    return end if reaches_last_day or dated_by_period(days, clock) else clock.start(period)


def dated_by_period(days: Floats, clock: Clock) -> bool:
    """Whether all rows fall on a period's first day, or on one fixed day of many periods."""
    days_into_period, periods = set(), set()
    for instant in days[:, [FIRST, LAST]].ravel().tolist():
        period = clock.period_of(instant)
        periods.add(period)
        first_day = clock.local(clock.start(period)).date()
        days_into_period.add((clock.local(instant).date() - first_day).days)
        if len(days_into_period) > 1:
            return False
    return days_into_period.pop() == 0 or len(periods) >= _MIN_PERIODS_ON_FIXED_DAY
