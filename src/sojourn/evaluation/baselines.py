"""What people forecast with when they have a spreadsheet."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.sequences import Sequences

_SEASONS: dict[str | float, int] = {"day": 7, "week": 52, "month": 12, "quarter": 4}


def naive_totals(past: Floats, steps: int, period: str | float) -> dict[str, Floats]:
    """From (periods, states) totals: the last one again and, if there is one, the last season."""
    forecasts = {"last value": np.tile(past[-1], (steps, 1))}
    if (season := _SEASONS.get(period, len(past) + 1)) <= len(past):
        forecasts["seasonal naive"] = past[-season:][np.arange(steps) % season]
    else:
        forecasts["seasonal naive"] = forecasts["last value"]
    return forecasts


@dataclass(frozen=True, eq=False)
class CohortCurve:
    """Everyone follows the average of earlier cohorts at their age, flat past the oldest."""

    shares: Floats
    """(ages, states)"""

    @classmethod
    def fit(cls, past: Sequences, states: int) -> Self:
        age = past.period - np.repeat(past.first, np.diff(past.offsets))
        counts = np.bincount(age * states + past.states, minlength=(age.max() + 1) * states) + 0.1
        counts = counts.reshape(-1, states)
        return cls(counts / counts.sum(axis=1, keepdims=True))

    def users(self, past: Sequences, steps: int) -> Floats:
        return self.shares.take(np.diff(past.offsets)[:, None] + np.arange(steps), 0, mode="clip")

    def new(self, signups: Floats, steps: int) -> Floats:
        """(horizons, states), if signups stay at their mean of the last four periods."""
        return signups[-4:].mean() * self.shares.take(np.arange(steps), 0, mode="clip").cumsum(
            axis=0
        )
