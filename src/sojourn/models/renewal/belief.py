"""Each user's future: a semi-Markov chain whose odds depend on their history at `as_of`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.core.arrays import Array, Bools, Floats, Ints, Keys
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.kernels.renewal.forecast import (
    Starts,
    new_workspace,
    propagate_spells,
    simulate_spells,
)
from sojourn.models.forecaster import SteppedBelief
from sojourn.models.renewal.regressions import Regressions
from sojourn.models.renewal.terms import UNDATED


@dataclass(eq=False)
class RenewalBelief(SteppedBelief):
    """Its probabilities are exact, so they need no seed and no tolerance."""

    regressions: Regressions
    statistics: Statistics

    def __post_init__(self) -> None:
        self.graph: Graph = self.regressions.graph
        self.state: Ints = self.statistics.state
        self.key: Keys = self.statistics.key

    def propagate(self, steps: int, final: Bools, seed: int, tolerance: float) -> Floats:
        return self._propagate(self._starts, steps, final)

    def simulate(self, steps: int, seed: int) -> Ints:
        out = np.empty((len(self.state), steps), np.uint8)
        if out.size:
            chain, starts = self.regressions.chain(self._starts, steps)
            simulate_spells(chain, starts, self.key.copy(), np.uint64(seed), out)
        return out

    def rates(self) -> Floats:
        """(users, states, states) at horizon 1. Other states count as just entered."""
        starts, rows = self._starts, []
        never = np.zeros(len(self.graph.states), np.bool_)
        for state in range(len(never)):
            stays, odds = starts.state == state, starts.odds.copy()
            odds[:, :2] = np.where(stays, odds[:, :2], odds[:, 2:4])
            moved = starts._replace(
                state=np.full_like(starts.state, state),
                duration=np.where(stays, starts.duration, 1),
                odds=odds,
            )
            rows.append(self._propagate(moved, 1, never))
        return np.concatenate(rows, axis=1)

    def columns(self) -> dict[str, Array]:
        assert self.statistics.sequences
        duration, seen = self._starts.duration, np.diff(self.statistics.sequences.offsets)
        return {"periods_in_state": np.where(duration == UNDATED, seen, duration)}

    def _propagate(self, starts: Starts, steps: int, final: Bools) -> Floats:
        out = np.empty((len(self.state), steps, len(final)))
        if out.size:
            chain, starts = self.regressions.chain(starts, steps)
            order = np.argsort(starts.period, kind="stable")
            propagate_spells(chain, starts, order, final, new_workspace(chain, steps), out)
        return out

    @cached_property
    def _starts(self) -> Starts:
        return self.regressions.starts(self.statistics)
