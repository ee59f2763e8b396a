"""What a whole log holds, small enough to merge in one place: its days and its labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.time import DAY, Clock

_YEAR = 365.25 * DAY


@dataclass(frozen=True, eq=False)
class Survey:
    days: Floats
    """(days, 3): rows, first and last instant of each UTC day with events, in order.

    A numeric axis has one entry for everything.
    """
    labels: dict[str, float]
    """When each state or event name was first seen."""

    @classmethod
    def merge(cls, surveys: Sequence[Self], calendar: bool) -> Self:
        if len(surveys) == 1:
            return cls(surveys[0].days, dict(sorted(surveys[0].labels.items())))
        labels: dict[str, float] = {}
        for survey in surveys:
            for label, seen in survey.labels.items():
                labels[label] = min(seen, labels.get(label, seen))
        days = np.concatenate([np.empty((0, 3)), *(survey.days for survey in surveys)])
        days = days[np.argsort(days[:, 1])]
        day = days[:, 1] // DAY if calendar else np.zeros(len(days))
        first = np.unique(day, return_index=True)[1]
        rows, last = np.add.reduceat(days[:, 0], first), np.maximum.reduceat(days[:, 2], first)
        return cls(np.column_stack([rows, days[first, 1], last]), dict(sorted(labels.items())))

    def main_days(self, as_of: float = math.inf) -> Floats:
        """The days before `as_of`, less strays: a few rows that a long gap cuts off from the rest.

        A stray at the end would move the default `as_of` and turn everyone inactive, so there a
        shorter gap is enough.
        """
        days = self.days[self.days[:, 1] < as_of]
        if len(days) < 3:
            return days
        gap = days[1:, 1] - days[:-1, 2]
        rows = days[:, 0].sum()
        before = np.cumsum(days[:-1, 0])
        usual = np.quantile(gap, 0.5, method="lower")
        few = np.select(
            [gap <= 10 * usual, gap > 30 * _YEAR, gap > 5 * _YEAR],
            [0, (rows - 1) / 2, max(1, rows / 100)],
        )
        early = np.flatnonzero(before <= few)
        few = np.maximum(few, np.where(gap > max(60 * DAY, 10 * usual), rows / 1000, 0))
        late = np.flatnonzero((rows - before <= few) & (as_of == math.inf))
        return days[early[-1] + 1 if len(early) else 0 : late[0] + 1 if len(late) else None]


def default_as_of(days: Floats, clock: Clock, every_row: bool) -> float:
    """The end of what the data cover. An unfinished calendar period is left out."""
    last = days[-1, 2]
    if clock.continuous:
        return clock.after(last)
    period = clock.period_of(last)
    end = clock.start(period + 1)
    if every_row or not clock.timezone or clock.local(last).date() == clock.local(end - 1).date():
        return end
    return end if dated_by_period(days, clock) else clock.start(period)


def dated_by_period(days: Floats, clock: Clock) -> bool:
    """Whether all rows fall on a period's first day, or on one fixed day of many periods."""
    offsets, periods = set(), set()
    for instant in days[:, 1:].ravel().tolist():
        period = clock.period_of(instant)
        periods.add(period)
        offsets.add(clock.local(instant).date() - clock.local(clock.start(period)).date())
        if len(offsets) > 1:
            return False
    return not offsets.pop() or len(periods) >= 4
