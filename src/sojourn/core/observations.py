"""What is seen of several variables in continuous time: evidence, or whole paths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, owners, ranges

HOLD, JUMP, POINT, ARRIVE = range(4)
"""The kinds of row.

HOLD: the variable is in this state, and is watched from now on, so it makes no jump but a JUMP.
JUMP: a watched variable jumps to this state, and is still watched.
POINT: the variable is in this state, and is not watched from now on.
ARRIVE: an unwatched variable jumps to this state from some other, and is watched from now on.
"""


class Observations(NamedTuple):
    """User u has the rows from `offsets[u]` up to `offsets[u + 1]`, in time order.

    Each user's time runs from 0 to their `end`, and no two of their jumps share an instant. A whole
    path is a HOLD for each variable in turn at time 0, and then JUMPs. Kernels take this as it is.
    """

    offsets: Ints
    """(users + 1,) int64."""
    time: Floats
    variable: Ints
    """int32, as are `state` and `kind`."""
    state: Ints
    kind: Ints
    end: Floats
    """(users,)"""

    @property
    def user(self) -> Ints:
        """(rows,) whose each is."""
        return owners(self.offsets)

    def select(self, users: Array | slice) -> "Observations":
        lengths = np.diff(self.offsets)[users]
        rows = ranges(self.offsets[:-1][users], lengths)
        variable, state, kind = self.variable[rows], self.state[rows], self.kind[rows]
        offsets = np.append(0, np.cumsum(lengths))
        return Observations(offsets, self.time[rows], variable, state, kind, self.end[users].copy())


def join_observations(parts: Sequence[Observations]) -> Observations:
    lengths = np.concatenate([np.diff(part.offsets) for part in parts])
    columns = (np.concatenate(column) for column in list(zip(*parts, strict=True))[1:])
    return Observations(np.append(0, np.cumsum(lengths)), *columns)
