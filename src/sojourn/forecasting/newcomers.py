"""Users who have not signed up yet, as weighted stand-ins that any model can forecast."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.statistics import Statistics
from sojourn.forecasting.signups import forecast_signups
from sojourn.kernels.hashing import GOLDEN
from sojourn.kernels.totals.tally import add_shifted
from sojourn.models.interface import Belief

SAMPLE = 20_000, 4_000_000
"""The most users, and periods between them, that newcomers and their value are modelled on."""

_STAND_INS = 2_000
_CHUNK_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Newcomers:
    users: Statistics
    """Each has one period, their first."""
    weight: Floats
    """How many signups each stands for."""
    deviation: Floats
    """Of that number, as a share of it."""
    shift: Ints
    """The horizon, from 0, at which each arrives."""
    steps: int

    @classmethod
    def expect(
        cls,
        sample: Statistics,
        signups: Floats,
        end: int,
        steps: int,
        plan: float | Sequence[float] | None,
    ) -> Self:
        """From the `signups` of every period before `end`, or from a plan."""
        assert sample.sequences
        opening = end - len(signups)
        if plan is None:
            periods = np.arange(opening, end + steps)
            mean, deviation = forecast_signups(signups, periods, sample.sequences.clock)
        else:
            mean, deviation = np.broadcast_to(plan, steps), np.zeros(steps)
        users = _stand_ins(sample, opening, end, steps)
        shift = np.arange(steps).repeat(len(users) // steps)
        coming = np.flatnonzero(mean[shift] > 0)
        shift, each = shift[coming], len(users) // steps
        return cls(users[coming], mean[shift] / each, deviation[shift], shift, steps)

    def chunks(self, chosen: Ints) -> Iterator[Self]:
        size = max(1, _CHUNK_CELLS // self.steps // self.users.counts.shape[1])
        for first in range(0, len(chosen), size):
            some = chosen[first : first + size]
            arrays = self.users[some], self.weight[some], self.deviation[some], self.shift[some]
            yield type(self)(*arrays, self.steps)

    def distribution(self, belief: Belief, seed: int, tolerance: float) -> Floats:
        """(users, ages, states), from their first period."""
        ages = np.arange(self.steps - self.shift.min())
        return belief.distribution(ages, seed=seed, tolerance=tolerance)

    def sum(self, values: Floats) -> Floats:
        """From (users, ages, columns) to (2, horizons, columns): the total, and its deviation."""
        sums = np.zeros((2, self.steps, values.shape[2]))
        for index, weight in enumerate([self.weight, self.weight * self.deviation]):
            add_shifted(values, weight, np.full_like(self.shift, index), self.shift, sums)
        return sums


def _stand_ins(sample: Statistics, opening: int, end: int, steps: int) -> Statistics:
    """Recent newcomers in their first period, moved to each of the `steps` periods from `end`.

    Each period gets the same number of them, in a block. `opening` is the log's first period.
    """
    assert sample.sequences
    signup, first = sample.sequences.signup, sample.sequences.first
    joined = (
        np.flatnonzero(signup >= opening) if signup.max() >= opening else np.arange(len(signup))
    )
    recent = joined[np.argsort(-first[joined], kind="stable")][: max(len(joined) // 4, 200)]
    # Evenly spaced through the first states, so that even a small block has their mix.
    recent = recent[
        np.argsort(sample.sequences.states[sample.sequences.offsets[recent]], kind="stable")
    ]
    each = int(np.clip(_STAND_INS // steps, 8, len(recent) + 8))
    shift = np.arange(steps)[:, None] * 0.6180339887 % 1
    chosen = recent[((np.arange(each) + shift) / each * len(recent)).astype(int).ravel()]
    period = np.repeat(end + np.arange(steps), each)
    moved = replace(
        sample.sequences.shortened(chosen, np.ones_like(chosen)), first=period, signup=period
    )
    key = sample.key[chosen] + np.arange(len(chosen), dtype=np.uint64) * GOLDEN
    features = {name: values[chosen] for name, values in sample.features.items()}
    return Statistics.of_sequences(moved, sample.counts.shape[1], key, features)
