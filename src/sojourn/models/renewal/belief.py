"""Each user's future: a semi-Markov chain whose odds depend on their history at `as_of`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Bools, Floats, Ints, Keys
from sojourn.core.graph import Graph
from sojourn.core.time import Clock
from sojourn.kernels.renewal.forecast import (
    CURRENT,
    LATER,
    SHORT_CYCLE,
    Starts,
    new_workspace,
    propagate_spells,
    simulate_spells,
)
from sojourn.models.renewal.regressions import Regressions
from sojourn.models.renewal.terms import UNDATED
from sojourn.models.stepped import SteppedBelief


@dataclass(eq=False)
class RenewalBelief(SteppedBelief):
    """The spell that each of some users is in, and the log odds that their history adds."""

    regressions: Regressions
    clock: Clock
    starts: Starts
    key: Keys
    periods_seen: Ints
    """(users,) how many periods of each the log holds."""

    def __post_init__(self) -> None:
        self.graph: Graph = self.regressions.graph
        self.state: Ints = self.starts.state

    def propagate(self, steps: int, final: Bools) -> Floats:
        out = np.empty((len(self), steps, len(final)))
        if out.size:
            chain, starts = self.regressions.chain(self.clock, self.starts, steps)
            order = np.argsort(starts.period, kind="stable")
            propagate_spells(chain, starts, order, final, new_workspace(chain, steps), out)
        return out

    def simulate(self, steps: int, seed: int) -> Ints:
        out = np.empty((len(self), steps), np.uint8)
        if out.size:
            chain, starts = self.regressions.chain(self.clock, self.starts, steps)
            simulate_spells(chain, starts, self.key.copy(), np.uint64(seed), out)
        return out

    def starting_in(self, state: Ints) -> Self:
        """A user who moves begins a spell, with the odds that their history gives later spells."""
        stays = self.starts.state == state
        odds = self.starts.odds.copy()
        current, later = slice(CURRENT, LATER), slice(LATER, SHORT_CYCLE)
        odds[:, current] = np.where(stays, odds[:, current], odds[:, later])
        duration = np.where(stays, self.starts.duration, 1)
        moved = self.starts._replace(state=state.astype(np.int64), duration=duration, odds=odds)
        return replace(self, starts=moved)

    def __getitem__(self, users: Array | slice) -> Self:
        chosen = np.arange(len(self))[users]
        starts = Starts._make(field.take(chosen, axis=-1) for field in self.starts)
        return replace(
            self, starts=starts, key=self.key[chosen], periods_seen=self.periods_seen[chosen]
        )

    def columns(self) -> dict[str, Array]:
        duration = self.starts.duration
        return {"periods_in_state": np.where(duration == UNDATED, self.periods_seen, duration)}
