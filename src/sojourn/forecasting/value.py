"""What a period in each state brings in: as the job says, or as the log's amounts show."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.config import Job
from sojourn.core.graph import mark_states
from sojourn.core.sequences import Sequences
from sojourn.core.statistics import Statistics

# A state that is rare of late leans on its whole history, where older periods have a small weight.
_RECENT_SHARE, _OLDER_WEIGHT = 0.5, 0.02


@dataclass(frozen=True, eq=False)
class Value:
    by_state: Floats
    """(states,) the mean revenue of a period in each, over all users."""
    is_declared: bool = False
    """Whether the job gave `by_state`, so that it holds for the past too."""
    is_price: bool = False
    """Whether amounts are prices per period, so that a user's latest one stands."""
    prior_weight: float = np.inf
    """The revenue expected of a user at which their own amounts count as much as everyone's."""

    @classmethod
    def of_job(cls, job: Job, states: tuple[str, ...], sample: Statistics | None) -> Self | None:
        """From `[forecast].value`, or from the amounts of `sample`. None if there is no revenue."""
        if declared := job.forecast.value:
            marks = np.array([mark_states(name, states, "[forecast].value") for name in declared])
            return cls(np.array(list(declared.values())) @ marks, is_declared=True)
        if not (sample and sample.sequences and job.input.amount):
            return None
        by_state = _recent_means(sample.sequences, len(states))
        return cls(
            by_state,
            is_price=job.input.amount_per == "period",
            prior_weight=_credibility_weight(sample.sequences, by_state),
        )

    def actual(self, past: Sequences) -> Floats | None:
        """(entries,) what each of these users' periods brought in."""
        return self.by_state[past.states] if self.is_declared else past.amounts

    def expected(self, users: Statistics, probability: Floats) -> Floats:
        """(users, horizons) revenue, from the (users, horizons, states) chances of each state."""
        assert users.sequences
        return np.einsum("uhs,us->uh", probability, self._by_user(users.sequences))

    def _by_user(self, users: Sequences) -> Floats:
        """(users, states): what a period in each state brings in from each user."""
        values = np.tile(self.by_state, (len(users.first), 1))
        if users.amounts is None:
            return values
        if self.is_price:
            last = users.offsets[1:] - 1
            values[np.arange(len(last)), users.states[last]] = users.amounts[last]
        elif np.isfinite(self.prior_weight):
            starts, weight = users.offsets[:-1], max(self.prior_weight, 1e-9)
            paid = np.add.reduceat(users.amounts, starts, dtype=np.float64)
            due = np.add.reduceat(np.abs(self.by_state)[users.states], starts)
            values *= np.maximum((weight + paid) / (weight + due), 0)[:, None]
        return values


def _recent_means(sample: Sequences, states: int) -> Floats:
    """(states,) the mean amount of a period in each."""
    period = sample.period
    weight = np.where(period >= np.quantile(period, 1 - _RECENT_SHARE), 1, _OLDER_WEIGHT)
    periods = np.bincount(sample.states, weight, states)
    return np.bincount(sample.states, weight * sample.amounts, states) / np.maximum(periods, 1e-9)


def _credibility_weight(sample: Sequences, by_state: Floats) -> float:
    """Bühlmann and Straub's k: the variance of amounts within a user, over that between users.

    A user's level is what they paid over what was due from the average user in their states.
    """
    assert sample.amounts is not None
    user, usual = sample.user, np.abs(by_state[sample.states])
    paying = usual > 0
    periods, due, paid = (np.bincount(user, values) for values in (paying, usual, sample.amounts))
    level = paid / np.maximum(due, 1e-300)
    payers, freedom, total = (periods > 0).sum(), np.maximum(periods - 1, 0).sum(), due.sum()
    if not freedom or payers < 2:
        return np.inf
    within = ((sample.amounts - level[user] * usual)[paying] ** 2 / usual[paying]).sum() / freedom
    spread = (due * (level - paid.sum() / total) ** 2).sum() - within * (payers - 1)
    between = spread / (total - (due**2).sum() / total)
    return within / between if between > 0 else np.inf
