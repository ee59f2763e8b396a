"""What carries into the forecast from a stick's series of shared odds.

The series follows the typical period, and sets unusual ones aside. But a forecast is a mean, and
where moves come in batches, as when cancellations are entered a few times a year, the typical
period is far below the mean. So batches that recur count as an average rate, and the largest counts
only as much as the next. An *event* is the rarer of a stick's two outcomes, and `sign` is 1 if that
is its target and -1 if not.
"""

from typing import NamedTuple, Self

import numpy as np

from sojourn.core.arrays import Bools, Floats
from sojourn.models.series import Series, running_median

_MEDIAN_PERIODS = 7
# If periods stray this far from their neighbours, in log odds, the series' own level counts half.
_CALM = 0.1
# In log odds. A last period that alone has so many more events is a batch, until others follow it.
_BATCH = np.log(2)


class Departures(NamedTuple):
    """A series' past in two parts, each (periods,)."""

    smooth: Floats
    own: Floats
    """Each period's departure from that, in log odds of an event."""

    @classmethod
    def of(cls, series: Series, observed: Bools, sign: int) -> Self:
        past = np.array(series.past)
        smooth = running_median(past, observed, _MEDIAN_PERIODS)
        return cls(smooth, sign * (past - smooth) * observed)


def without_recurring_batches(series: Series, departures: Departures, sign: int) -> Series:
    """The series with a smooth past, so that a regression on top of it is fitted to the mean."""
    one_off = departures.own - _capped_at_second(departures.own)
    past = departures.smooth + sign * one_off
    return series.model_copy(update={"past": tuple(past.round(4).tolist())})


def mean_odds(events: Floats, expected: Floats, half_life: float) -> float:
    """The recent log ratio of (periods,) events to those expected, without a one-off batch."""
    usual = expected * events.sum() / expected.sum()
    spread = np.sqrt(usual + 1)
    events = usual + spread * _capped_at_second((events - usual) / spread)
    recency = 0.5 ** (np.arange(len(events))[::-1] / half_life)
    return float(np.log((recency @ events + 1) / (recency @ expected + 1)))


def with_lasting_level(
    series: Series, departures: Departures, exposure: Floats, mean: float
) -> Series:
    """Draw the series' level to the recent `mean`, by how erratic its periods have been."""
    level, swing, own = series.level, series.swing, departures.own[exposure > 0]
    if len(own) > 1 and own[-1] > _BATCH and own[-2] < own[-1] / 2:
        level, swing = departures.smooth[-1], 0.0
    erratic = float(np.average(_capped_at_second(own) ** 2, weights=exposure[exposure > 0]))
    level += (mean - level) * erratic / (erratic + _CALM**2)
    return series.model_copy(update={"level": float(level), "swing": swing})


def _capped_at_second(values: Floats) -> Floats:
    """The values, with the largest lowered to the next or to zero, whichever is higher."""
    return np.minimum(values, np.sort(values)[:-1].max(initial=0))
