"""The users whom a method works on, in the form that kernels take."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Floats, Keys
from sojourn.models.mixture.mixing import Mixing


@dataclass(frozen=True, eq=False)
class Users:
    mixing: Mixing
    start: Floats
    """(users, states)."""
    key: Keys
    tolerance: Floats
    """(users,) the root mean squared error that sampling may leave."""

    def __getitem__(self, rows: Array) -> Self:
        mixing = select(self.mixing, rows)
        return type(self)(mixing, self.start[rows], self.key[rows], self.tolerance[rows])


def select(mixing: Mixing, rows: Array | slice) -> Mixing:
    return Mixing(mixing.graph, native(mixing.mean[rows]), native(mixing.spread[rows]))


def native(array: Array, dtype: type = np.float64) -> Array:
    """Contiguous and writable, since Numba compiles a kernel anew for each other kind of array."""
    return np.require(array, dtype, ["C", "W", "A"])
