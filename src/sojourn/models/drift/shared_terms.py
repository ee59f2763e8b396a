"""What all users share in a period: a passing shock, and the patterns that recur."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field

from sojourn.core.arrays import Floats, Ints
from sojourn.core.limits import MAX_PERIODS
from sojourn.core.sections import PERIODS_PER_YEAR
from sojourn.core.time import Clock
from sojourn.models.calendar import harmonic_columns, shows_seasons, weekday_columns

# Beyond this, neighbouring periods share a shock, which bounds the size of the fit and the model.
MAX_SHOCKS = 104
_MAX_HARMONICS = 6


class SharedTerms(BaseModel, frozen=True):
    """The layout of the calendar's effects on everyone's log odds of activity.

    A shock is the effect of one past period, or of a few neighbouring ones, and is not forecast.
    Weekdays and the yearly pattern recur.
    """

    period: str | float
    end: Annotated[int, Field(gt=-(2**62), lt=2**62)]
    """The period after the last that has a shock."""
    shocks: Annotated[int, Field(ge=0, le=MAX_SHOCKS)]
    width: Annotated[int, Field(ge=1, le=MAX_PERIODS)]
    """How many consecutive periods share one shock."""
    harmonics: Annotated[int, Field(ge=0, le=_MAX_HARMONICS)]
    """How many pairs of a cosine and a sine make up the yearly pattern."""

    @classmethod
    def covering(cls, clock: Clock, first: int, end: int) -> Self:
        """The terms for a log whose scored periods are those from `first` up to `end`."""
        span = end - first
        year = PERIODS_PER_YEAR.get(str(clock.period), math.inf)
        width = max(math.ceil(span / MAX_SHOCKS), 1)
        # Until a season has come twice, nothing tells it from a shock.
        harmonics = int(min(year // 2, _MAX_HARMONICS)) if shows_seasons(clock, span, 1.9) else 0
        shocks = math.ceil(span / width)
        return cls(period=clock.period, end=end, shocks=shocks, width=width, harmonics=harmonics)

    @property
    def weekdays(self) -> int:
        return 7 if self.period == "day" else 0

    def shock_of(self, periods: Ints) -> Ints:
        """The index of each period's shock, oldest first; out of range if it has none."""
        return self.shocks + (periods - self.end) // self.width

    def design(self, periods: Ints) -> Floats:
        """(periods, columns): shocks, weekdays from Monday, then cosines and sines of the year."""
        shocks = self.shock_of(periods)[:, None] == np.arange(self.shocks)
        weekdays = weekday_columns(periods)[: self.weekdays] - 1 / 7
        seasons = harmonic_columns(Clock(self.period, None), periods, self.harmonics)
        return np.hstack([shocks, weekdays.T, seasons.T])
