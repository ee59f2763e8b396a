"""The events whose chances a network's forecast gives, and the times at which it gives them."""

from typing import NamedTuple, Self

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.ctbn.network import share_held
from sojourn.models.ctbn.exact import joint_states
from sojourn.models.ctbn.network import Network


class Targets(NamedTuple):
    """Events at some times. An event holds when every variable is in a state that it marks."""

    times: Floats
    """(times,) counted from now, ascending."""
    marks: Bools
    """(variables, states, events): the states that each event allows each variable."""

    @classmethod
    def of(cls, times: Floats, marks: list[Bools]) -> Self:
        """Build the targets from one (events, states) array of marks for each variable."""
        padded = np.zeros(
            (len(marks), max(marked.shape[1] for marked in marks), len(marks[0])), np.bool_
        )
        for out, marked in zip(padded, marks, strict=True):
            out[: marked.shape[1]] = marked.T
        return cls(times, padded)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one user's forecast: (times, events)."""
        return len(self.times), self.marks.shape[2]

    def share(self, states: Ints) -> Floats:
        """The (users, times, events) share of draws in which each event holds.

        `states` is (users, draws, times, variables).
        """
        return share_held(self.marks, np.ascontiguousarray(states, np.int32))

    def holds(self, network: Network) -> Floats:
        """(joint states, events): 1 where the event holds, and otherwise 0."""
        return self.share(joint_states(network)[:, None, None])[:, 0]
