"""How far totals stray from their forecast, beyond what independent users would explain.

On the logit of a state's share of users there is a shock each period, and an error in the level
that grows as a random walk. Both are measured on forecasts of earlier periods, so they take in the
error of the parameters and of the model itself.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field

from sojourn.core.arrays import Floats
from sojourn.core.limits import MAX_PERIODS

_Variance = Annotated[float, Field(ge=0, le=1e100)]

_Z80 = 1.2815515655446004
# A level's error is seen only once or twice, so it is widened as Student's t would, with a floor.
_FEW_TRIALS, _LEAST_DRIFT = 1.6, 0.02**2
_UNTRIED = 0.05**2, 0.2**2


class Shocks(BaseModel, frozen=True):
    """With no entries there are none, and the parameters' error is taken to match the users'."""

    passing: tuple[_Variance, ...] = ()
    """For each state, the variance of one period's shock."""
    lasting: tuple[_Variance, ...] = ()
    """And that of the level, `reach` periods ahead."""
    reach: Annotated[int, Field(ge=1, le=MAX_PERIODS)] = 1

    @property
    def are_known(self) -> bool:
        return bool(self.passing)

    @classmethod
    def untried(cls, states: int, steps: int) -> Self:
        """What is usual, for a log too short to show its own."""
        return cls(passing=_UNTRIED[:1] * states, lasting=_UNTRIED[1:] * states, reach=steps)

    @classmethod
    def measure(cls, expected: Floats, variance: Floats, actual: Floats) -> Self:
        """From forecasts of known users, each (origins, horizons, states), NaN past the end."""
        users = expected.sum(axis=2, keepdims=True)
        miss = _logit(actual, users) - _logit(expected, users)
        noise = variance * (1 / (expected + 0.5) + 1 / (users - expected + 0.5)) ** 2
        # Few users say little about shocks, so such totals weigh less.
        weight = np.nan_to_num(1 / (noise + 0.1**2)) * np.isfinite(miss)
        miss, noise, reach = np.nan_to_num(miss), np.nan_to_num(noise), expected.shape[1]

        pairs = np.minimum(weight[:, 1:], weight[:, :-1])
        # A change is as noisy as a total only where users move often, so this errs on the low side.
        changes = (np.diff(miss, axis=1) ** 2 - noise[:, 1:] - noise[:, :-1]) / 2
        passing = np.maximum(_mean(changes, pairs), 0)
        growth = np.arange(1, reach + 1)[:, None] / reach
        lasting = _mean(miss**2 - noise - passing, weight) / _mean(growth + 0 * miss, weight).clip(
            1e-9
        )
        lasting = _FEW_TRIALS * np.maximum(lasting, 0) + _LEAST_DRIFT
        return cls(passing=tuple(passing), lasting=tuple(lasting), reach=reach)

    def interval(self, expected: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The 80% interval of expected users, (horizons, states), for everyone or for a group.

        `variance` is that of each total if users were independent, with that of signups.
        """
        if not self.are_known:
            margin = _Z80 * np.sqrt(2 * variance)
            return np.maximum(expected - margin, 0), expected + margin
        users = expected.sum(axis=1, keepdims=True)
        growth = np.arange(1, len(expected) + 1)[:, None] / self.reach
        # Long before the cap, the interval runs from nobody to everybody.
        odds = np.exp(np.minimum(_Z80 * np.sqrt(self.passing + growth * self.lasting), 100))
        rest, own = users - expected, _Z80 * np.sqrt(variance)
        low, high = (
            users * expected * it / (expected * it + rest + 1e-300) for it in (1 / odds, odds)
        )
        below, above = np.hypot(expected - low, own), np.hypot(high - expected, own)
        return np.maximum(expected - below, 0), expected + above


def _logit(count: Floats, users: Floats) -> Floats:
    return np.log((count + 0.5) / np.maximum(users - count + 0.5, 0.5))


def _mean(values: Floats, weight: Floats) -> Floats:
    return (values * weight).sum(axis=(0, 1)) / np.maximum(weight.sum(axis=(0, 1)), 1e-300)
