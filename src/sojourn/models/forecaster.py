"""The one interface of every model family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from sojourn.core.arrays import Array, Bools, Floats, Ints
from sojourn.core.errors import DataError
from sojourn.core.graph import Graph, mark_states
from sojourn.core.sequences import Sequences
from sojourn.core.statistics import Statistics
from sojourn.models.mixture.prediction.distribution import TOLERANCE
from sojourn.models.queries import check_horizons


class Belief(Protocol):
    """What a model believes of some users. `Posterior` documents the queries."""

    @property
    def graph(self) -> Graph: ...

    def distribution(
        self, horizons: ArrayLike, *, seed: int = ..., tolerance: float = ...
    ) -> Floats: ...

    def reach(
        self,
        states: str | Sequence[str],
        horizons: ArrayLike,
        *,
        seed: int = ...,
        tolerance: float = ...,
    ) -> Floats: ...

    def time_in_state(
        self, horizons: ArrayLike, *, seed: int = ..., tolerance: float = ...
    ) -> Floats: ...

    def rates(self) -> Floats: ...

    def simulate(self, steps: int, seed: int) -> Ints:
        """(users, steps) uint8: a future each, from the seed and their key, in discrete time."""

    def columns(self) -> dict[str, Array]:
        """What else the table `users` should say of each: (users,) or (users, horizons)."""


class Forecaster(Protocol):
    """A fitted model."""

    @property
    def graph(self) -> Graph: ...

    @property
    def family(self) -> str: ...

    @property
    def log_likelihood(self) -> float: ...

    @property
    def converged(self) -> bool: ...

    @property
    def notes(self) -> tuple[str, ...]: ...

    def posterior(self, statistics: Statistics, past: bool = True) -> Belief: ...

    def score(self, statistics: Statistics) -> Floats: ...

    def to_dict(self) -> dict[str, Any]: ...


class SteppedBelief(ABC):
    """The queries, for a family whose chain changes from one period to the next."""

    graph: Graph
    state: Ints

    @abstractmethod
    def propagate(self, steps: int, final: Bools, seed: int, tolerance: float) -> Floats:
        """(users, steps, states): each period's distribution, if `final` states are never left."""

    def distribution(
        self, horizons: ArrayLike, *, seed: int = 0, tolerance: float = TOLERANCE
    ) -> Floats:
        return self._at(horizons, np.zeros(len(self.graph.states), np.bool_), seed, tolerance)

    def reach(
        self,
        states: str | Sequence[str],
        horizons: ArrayLike,
        *,
        seed: int = 0,
        tolerance: float = TOLERANCE,
    ) -> Floats:
        final = mark_states(states, self.graph.states, "The query")
        chance = self._at(horizons, final, seed, tolerance)[:, :, final].sum(axis=2)
        # Rounding could otherwise make the curve dip.
        return np.maximum.accumulate(np.minimum(chance, 1), axis=1)

    def time_in_state(
        self, horizons: ArrayLike, *, seed: int = 0, tolerance: float = TOLERANCE
    ) -> Floats:
        steps = check_horizons(horizons, self.graph).astype(np.int64)
        spent = self.distribution(
            np.arange(steps.max(initial=0) + 1), seed=seed, tolerance=tolerance
        )
        spent[:, 0] = 0
        return spent.cumsum(axis=1)[:, steps]

    def _at(self, horizons: ArrayLike, final: Bools, seed: int, tolerance: float) -> Floats:
        steps = check_horizons(horizons, self.graph).astype(np.int64)
        ahead = self.propagate(int(steps.max(initial=1)), final, seed, tolerance)
        if np.array_equal(steps, np.arange(1, ahead.shape[1] + 1)):
            return ahead
        return np.concatenate([np.eye(len(final))[self.state, None], ahead], axis=1)[:, steps]


def sequences_of(statistics: Statistics, period: str | float) -> Sequences:
    """For a family that needs more than counts, and was fitted with this period."""
    if statistics.sequences is None:
        raise DataError(
            "This family needs each user's past period by period, and these statistics have only "
            "counts. Take them from a Snapshot of a job with periods."
        )
    if (theirs := statistics.sequences.clock.period) != period:
        raise DataError(
            f"The model was fitted with period = {period!r}, but these users have {theirs!r}. "
            "Use the same [model].period, or fit the model again."
        )
    return statistics.sequences


def rule_out(scores: Floats, statistics: Statistics, graph: Graph) -> Floats:
    """Users' log-likelihoods, with minus infinity for those who made a move that is not allowed."""
    possible = graph.allowed | np.diag(~graph.allowed.any(axis=1))
    return np.where(statistics.counts[:, ~possible].any(axis=1), -np.inf, scores)
