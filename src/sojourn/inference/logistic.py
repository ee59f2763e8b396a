"""Weighted logistic regression, with ridges that the evidence chooses."""

from dataclasses import dataclass

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.inference.newton import Derivatives, Maxima, maximize

_EVIDENCE_STEPS = 6
# A block's usual deviation counts as this many coefficients, which steadies rare moves' ridges.
_PRIOR_COEFFICIENTS = 1.0


@dataclass(frozen=True, eq=False)
class Logistic:
    design: Floats
    """(columns, rows)"""
    outcome: Bools
    weight: Floats
    precision: type = np.float64
    """Of the Hessian's products, which are most of the work and only steer the climb."""

    def chances(self, point: Floats) -> tuple[Floats, float]:
        """Each row's chance of success, and the log-likelihood."""
        odds = point @ self.design
        small = np.exp(-np.abs(odds))
        losses = np.log1p(small) + np.maximum(np.where(self.outcome, -odds, odds), 0)
        return np.where(odds > 0, 1, small) / (1 + small), -float(self.weight @ losses)

    def derivatives(self, point: Floats, ridge: Floats) -> Derivatives:
        """Of the penalised log-likelihood, as one problem."""
        chance, value = self.chances(point)
        gradient = self.design @ (self.weight * (self.outcome - chance)) - ridge * point
        scale = np.sqrt(self.weight * chance * (1 - chance))
        scaled = np.multiply(self.design, scale, out=np.empty_like(self.design, self.precision))
        hessian = -(scaled @ scaled.T) - np.diag(ridge)
        return Derivatives(np.array([value - ridge @ point**2 / 2]), gradient[None], hessian[None])

    def climb(self, start: Floats, ridge: Floats, tolerance: float) -> Maxima:
        return maximize(
            lambda _, points: self.derivatives(points[0], ridge),
            start[None],
            np.ones((1, len(start)), np.bool_),
            tolerance,
        )


def choose_ridges(found: Maxima, ridge: Floats, block: Ints, usual: Floats) -> Floats:
    """MacKay's updates on the quadratic around a maximum: a ridge for each block of columns.

    `usual` is each block's deviation before the data have their say.
    """
    curvature = -found.hessians[0] - np.diag(ridge)
    pull = -found.hessians[0] @ found.points[0]
    for _ in range(_EVIDENCE_STEPS):
        covariance = np.linalg.inv(curvature + np.diag(ridge))
        determined = np.bincount(block, 1 - ridge * covariance.diagonal(), len(usual))
        size = np.bincount(block, (covariance @ pull) ** 2, len(usual))
        ridge = ((determined + _PRIOR_COEFFICIENTS) / (size + _PRIOR_COEFFICIENTS * usual**2))[
            block
        ]
    return ridge
