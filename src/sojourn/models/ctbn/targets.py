"""What a forecast gives the chances of."""

from typing import NamedTuple, Self

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.ctbn.network import share_held
from sojourn.models.ctbn.exact import joint_states
from sojourn.models.ctbn.network import Network


class Targets(NamedTuple):
    """Events at some times. An event holds when every variable is in a state that it marks."""

    times: Floats
    """From now, ascending."""
    marks: Bools
    """(variables, states, events)"""

    @classmethod
    def of(cls, times: Floats, marks: list[Bools]) -> Self:
        """From each variable's (events, states)."""
        padded = np.zeros((len(marks), max(it.shape[1] for it in marks), len(marks[0])), np.bool_)
        for out, own in zip(padded, marks, strict=True):
            out[: own.shape[1]] = own.T
        return cls(times, padded)

    @property
    def shape(self) -> tuple[int, int]:
        """(times, events)"""
        return len(self.times), self.marks.shape[2]

    def share(self, states: Ints) -> Floats:
        """From (users, draws, times, variables) states to (users, times, events) chances."""
        return share_held(self.marks, np.ascontiguousarray(states, np.int32))

    def holds(self, network: Network) -> Floats:
        """(joint states, events) ones and zeros."""
        return self.share(joint_states(network)[:, None, None])[:, 0]
