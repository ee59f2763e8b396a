"""What a period in each state brings in."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.sequences import Sequences

_RECENT_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Value:
    by_state: Floats
    """(states,) over all users."""
    prior_weight: float = np.inf
    """The revenue expected of a user at which their own amounts count as much as everyone's."""
    priced: bool = False
    """Whether amounts are prices, so that a user's latest stands."""

    @classmethod
    def from_amounts(cls, sample: Sequences, states: int, priced: bool) -> Self:
        """Means by state over recent periods, and Bühlmann's credibility for each user's level."""
        assert sample.amounts is not None
        period, user = sample.period, sample.user
        recent = period >= np.quantile(period, 1 - _RECENT_SHARE)
        # A state that is rare of late leans on its whole history.
        weight = np.where(recent, 1, 0.02)
        periods = np.bincount(sample.states, weight, states)
        by_state = np.bincount(sample.states, weight * sample.amounts, states) / np.maximum(
            periods, 1e-9
        )
        usual = np.abs(by_state[sample.states])
        entries, due, paid = (np.bincount(user, it) for it in (usual > 0, usual, sample.amounts))
        level = paid / np.maximum(due, 1e-300)
        paying = usual > 0
        misses = (sample.amounts - level[user] * usual)[paying] ** 2 / usual[paying]
        freedom, total = np.maximum(entries - 1, 0).sum(), due.sum()
        if not freedom or (entries > 0).sum() < 2:
            return cls(by_state, np.inf, priced)
        within = misses.sum() / freedom
        spread = (due * (level - paid.sum() / total) ** 2).sum() - within * (
            (entries > 0).sum() - 1
        )
        between = spread / (total - (due**2).sum() / total)
        return cls(by_state, within / between if between > 0 else np.inf, priced)

    def of(self, users: Sequences) -> Floats:
        """(users, states)"""
        values = np.tile(self.by_state, (len(users.first), 1))
        if users.amounts is None:
            return values
        if self.priced:
            last = users.offsets[1:] - 1
            values[np.arange(len(last)), users.states[last]] = users.amounts[last]
        elif np.isfinite(self.prior_weight):
            starts, weight = users.offsets[:-1], max(self.prior_weight, 1e-9)
            paid = np.add.reduceat(users.amounts, starts, dtype=np.float64)
            due = np.add.reduceat(np.abs(self.by_state)[users.states], starts)
            values *= np.maximum((weight + paid) / (weight + due), 0)[:, None]
        return values
