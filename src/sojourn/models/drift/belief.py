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
    """The distribution of each user's hidden level in their last period, given their history."""

    graph: Graph
    state: Ints
    key: Keys
    active: int
    """The index of the active state."""
    structure: Structure
    parameters: Parameters
    panel: Panel
    hidden: Floats
    """(levels + 1, users) probabilities. The last row is that of having left for good."""

    def propagate(self, steps: int, final: Bools) -> Floats:
        chances, out = np.empty((len(self), steps)), np.empty((len(self), steps, 2))
        if chances.size:
            is_active = self.state == self.active
            final = final[[1 - self.active, self.active]]
            propagate_levels(*self._future(steps), self.hidden, is_active, final, chances)
        out[:, :, self.active] = chances
        np.subtract(1, chances, out=out[:, :, 1 - self.active])
        return out

    def starting_in(self, state: Ints) -> Self:
        """The same users placed in `state`. One who is placed as active cannot have left."""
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
        activity = np.zeros((len(self.state), steps), np.uint8)
        is_active = self.state == self.active
        if activity.size:
            draw_activity(
                *self._future(steps), self.hidden, is_active, self.key.copy(), seed, activity
            )
        return activity if self.active else 1 - activity

    def columns(self) -> dict[str, Array]:
        return {"left_for_good": np.minimum(self.hidden[-1], 1)}

    def _future(self, steps: int) -> tuple[Tables, Users]:
        """The kernels' inputs for `steps` more periods, counted from each user's last."""
        panel = self.panel
        elapsed = self.panel.length - 1
        last = panel.first + elapsed
        periods = self.structure.calendar.design(np.arange(last.min(), last.max() + steps + 1))
        users = panel.users(self.parameters, last.min())
        return (
            self.structure.tables(self.parameters, periods, age_terms(panel.ages + steps)),
            users._replace(period=users.period + elapsed, age=users.age + elapsed),
        )
