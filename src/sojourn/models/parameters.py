"""Three ways to give an edge's distribution: mean and spread, coefficients, alpha and beta."""

import numpy as np

from sojourn.core.arrays import Floats


def finite_spread(spread: Floats) -> Floats:
    """For arithmetic, a stand-in for infinity that is off by about 1e-9 in any probability."""
    return np.where(np.isinf(spread), 1e9, spread)


def to_coefficients(mean: Floats, spread: Floats, continuous: bool) -> Floats:
    """(edges, 2): the level and log spread that the likelihood takes; infinite on a boundary."""
    with np.errstate(divide="ignore"):
        level = np.log(mean) if continuous else np.log(mean) - np.log1p(-mean)
        return np.column_stack([level, np.log(finite_spread(spread))])


def from_coefficients(coefficients: Floats, continuous: bool) -> tuple[Floats, Floats]:
    """The mean and the spread."""
    level, log_spread = coefficients.T
    return np.exp(level) if continuous else 1 / (1 + np.exp(-level)), np.exp(log_spread)


def alpha_beta(mean: Floats, spread: Floats, continuous: bool) -> tuple[Floats, Floats]:
    """The paper's parameters, which are not finite where there is no spread."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if continuous:
            return 1 / spread, 1 / (spread * mean)
        return mean / spread, (1 - mean) / spread
