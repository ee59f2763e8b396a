"""How far a total strays from its forecast."""

from dataclasses import dataclass

import numpy as np

from sojourn.core.arrays import Floats

_Z80 = 1.2815515655446004


@dataclass(frozen=True)
class Shocks:
    def interval(self, expected: Floats, signup_variance: Floats) -> tuple[Floats, Floats]:
        """The 80% interval of expected users, (horizons, states), for everyone or for a group.

        `signup_variance` is the variance in each total that comes from the number of signups.
        """
        share = expected / np.maximum(expected.sum(axis=1, keepdims=True), 1e-300)
        margin = _Z80 * np.sqrt(expected * (1 - share) + signup_variance)
        return np.maximum(expected - margin, 0), expected + margin
