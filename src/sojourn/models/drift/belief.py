"""What the drift family believes of each user's level, and what follows from it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Bools, Floats, Ints, Keys
from sojourn.core.graph import Graph
from sojourn.kernels.drift.filtering import Tables, Users
from sojourn.kernels.drift.forecast import draw_activity, propagate_levels
from sojourn.models.drift.structure import Panel, Parameters, Structure, age_terms
from sojourn.models.stepped import SteppedBelief


@dataclass(eq=False)
class DriftBelief(SteppedBelief):
    """The filtered level of each of some users, in their last period."""

    graph: Graph
    state: Ints
    key: Keys
    active: int
    """The index of the active state."""
    structure: Structure
    parameters: Parameters
    panel: Panel
    hidden: Floats
    """(levels + 1, users) in each user's last period, ending with having left."""

    def propagate(self, steps: int, final: Bools) -> Floats:
        chances, out = np.empty((len(self), steps)), np.empty((len(self), steps, 2))
        if chances.size:
            is_active, final = self.state == self.active, final[[1 - self.active, self.active]]
            propagate_levels(*self._future(steps), self.hidden, is_active, final, chances)
        out[:, :, self.active] = chances
        np.subtract(1, chances, out=out[:, :, 1 - self.active])
        return out

    def starting_in(self, state: Ints) -> Self:
        """To be active is not to have left."""
        present = self.hidden / self.hidden[:-1].sum(axis=0)
        present[-1] = 0
        return replace(
            self, state=state, hidden=np.where(state == self.active, present, self.hidden)
        )

    def __getitem__(self, users: Array | slice) -> Self:
        chosen = np.arange(len(self))[users]
        return replace(
            self,
            state=self.state[chosen],
            key=self.key[chosen],
            panel=self.panel[chosen],
            hidden=self.hidden.take(chosen, axis=1),
        )

    def simulate(self, steps: int, seed: int) -> Ints:
        marks, now = np.zeros((len(self.state), steps), np.uint8), self.state == self.active
        if marks.size:
            draw_activity(*self._future(steps), self.hidden, now, self.key.copy(), seed, marks)
        return marks if self.active else 1 - marks

    def columns(self) -> dict[str, Array]:
        return {"left_for_good": np.minimum(self.hidden[-1], 1)}

    def _future(self, steps: int) -> tuple[Tables, Users]:
        panel, lived = self.panel, self.panel.length - 1
        last = panel.first + lived
        periods = self.structure.calendar.design(np.arange(last.min(), last.max() + steps + 1))
        users = panel.users(self.parameters, last.min())
        return (
            self.structure.tables(self.parameters, periods, age_terms(panel.ages + steps)),
            users._replace(period=users.period + lived, age=users.age + lived),
        )
