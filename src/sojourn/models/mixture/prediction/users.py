"""The users whom a method works on, in the form that kernels take."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Floats, Keys
from sojourn.models.mixture.mixing import Mixing


@dataclass(frozen=True, eq=False)
class Users:
    """What a query needs to know of each user, so that a subset can be taken in one step."""

    mixing: Mixing
    start: Floats
    """(users, states) each user's distribution at time zero."""
    key: Keys
    tolerance: Floats
    """(users,) the root mean squared error that sampling may leave."""

    def __getitem__(self, rows: Array) -> Self:
        mixing = select_users(self.mixing, rows)
        return type(self)(mixing, self.start[rows], self.key[rows], self.tolerance[rows])


def select_users(mixing: Mixing, rows: Array | slice) -> Mixing:
    """Return some rows of a mixing, as arrays that kernels take."""
    return Mixing(mixing.graph, kernel_array(mixing.mean[rows]), kernel_array(mixing.spread[rows]))


def kernel_array(array: Array, dtype: type = np.float64) -> Array:
    """Make an array contiguous and writable, as Numba compiles anew for each other kind."""
    return np.require(array, dtype, ["C", "W", "A"])
