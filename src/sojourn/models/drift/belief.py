"""What the drift family believes of each user's level, and what follows from it."""

from dataclasses import dataclass

import numpy as np

from sojourn.core.arrays import Array, Bools, Floats, Ints, Keys
from sojourn.core.graph import Graph
from sojourn.kernels.drift.filtering import Tables, Users
from sojourn.kernels.drift.forecast import draw_activity, propagate_levels
from sojourn.models.drift.structure import Panel, Parameters, Structure, age_terms
from sojourn.models.forecaster import SteppedBelief


@dataclass(eq=False)
class DriftBelief(SteppedBelief):
    """Its answers are exact, so they ignore the seed and the tolerance."""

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

    def propagate(self, steps: int, final: Bools, seed: int, tolerance: float) -> Floats:
        order = [1 - self.active, self.active]
        return self._ahead(steps, self.hidden, self.state == self.active, final[order])

    def rates(self) -> Floats:
        """(users, states, states): next period's chain. To be active is not to have left."""
        present = self.hidden / self.hidden[:-1].sum(axis=0)
        rows = [
            self._ahead(1, hidden, np.full(len(self.state), now), np.zeros(2, np.bool_))
            for hidden, now in ((self.hidden, False), (present, True))
        ]
        return np.hstack(rows if self.active else rows[::-1])

    def simulate(self, steps: int, seed: int) -> Ints:
        marks, now = np.zeros((len(self.state), steps), np.uint8), self.state == self.active
        if marks.size:
            draw_activity(*self._future(steps), self.hidden, now, self.key.copy(), seed, marks)
        return marks if self.active else 1 - marks

    def columns(self) -> dict[str, Array]:
        return {"left_for_good": np.minimum(self.hidden[-1], 1)}

    def _ahead(self, steps: int, hidden: Floats, now: Bools, final: Bools) -> Floats:
        chances, out = np.empty((len(now), steps)), np.empty((len(now), steps, 2))
        if chances.size:
            propagate_levels(*self._future(steps), hidden, now, final, chances)
        out[:, :, self.active] = chances
        np.subtract(1, chances, out=out[:, :, 1 - self.active])
        return out

    def _future(self, steps: int) -> tuple[Tables, Users]:
        panel, lived = self.panel, self.panel.length - 1
        last = panel.first + lived
        periods = self.structure.calendar.design(np.arange(last.min(), last.max() + steps + 1))
        users = panel.users(self.parameters, last.min())
        return (
            self.structure.tables(self.parameters, periods, age_terms(panel.ages + steps)),
            users._replace(period=users.period + lived, age=users.age + lived),
        )
