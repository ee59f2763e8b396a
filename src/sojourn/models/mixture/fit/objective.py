"""What a fit climbs, and what it arrives at."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.inference.newton import Derivatives, Maxima, maximize
from sojourn.kernels.mixture.evidence import add_at
from sojourn.kernels.regression import accumulate
from sojourn.models.mixture.evidence import Batch
from sojourn.models.mixture.fit.population import Sweep

# The precision that ties an intercept to the pooled fit: two deviations are a factor of 400.
TETHER = 1 / 3**2
# The error in log-likelihood that is good enough for a start.
ROUGH = 0.1
# Features move the odds of a segment much more than they move a level, so this ridge is weaker.
_WEIGHT_PENALTY = 1.0


class Estimate(NamedTuple):
    """Other fields are as in `MixtureModel`."""

    coefficients: Floats
    covariance: Floats
    """Within each segment and block. It is zero for the coefficients that are held."""
    log_likelihood: float
    converged: bool
    penalty: tuple[float, float] | None = None
    shares: tuple[float, ...] = (1.0,)
    notes: tuple[str, ...] = ()

    @classmethod
    def of_blocks(
        cls, width: int, points: Floats, covariance: Floats, log_likelihood: float, converged: bool
    ) -> Self:
        """One segment, from (blocks, width * columns) points."""
        points, covariance = (
            np.concatenate([it, np.zeros((1, *it.shape[1:]))])[None] for it in (points, covariance)
        )
        coefficients = points.reshape(*points.shape[:2], width, -1)
        return cls(coefficients, covariance, log_likelihood, converged)


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent Gaussians on one segment's coefficients, as (blocks + 1, width * columns)."""

    center: Floats
    precision: Floats
    free: Bools

    @classmethod
    def around(cls, pooled: Estimate, columns: int, tether: float, penalty: Floats) -> Self:
        """Intercepts are drawn to the pooled fit, and slopes to zero. What it held stays held.

        `penalty` is for levels, and then for log scales.
        """
        intercepts, free = pooled.coefficients[0, ..., 0], pooled.covariance[0].any(axis=2)
        free[-1, 0] = True
        center, precision = np.zeros((2, *intercepts.shape, columns))
        center[..., 0], precision[..., 0] = intercepts, tether
        precision[..., 1:], precision[:-1, 0, 1:] = penalty
        precision[-1, 0, 1:] = min(penalty[0], _WEIGHT_PENALTY)
        free = np.repeat(free, columns, axis=1)
        return cls(center.reshape(free.shape), precision.reshape(free.shape), free)

    def __getitem__(self, blocks: Ints | slice) -> Self:
        return type(self)(self.center[blocks], self.precision[blocks], self.free[blocks])

    def offset(self, points: Floats) -> Floats:
        return np.subtract(points, self.center, out=np.zeros_like(points), where=self.free)

    def __call__(self, points: Floats) -> Derivatives:
        """The log density of each block, up to a constant."""
        offset, precision = self.offset(points), self.precision
        curvature = precision[..., None] * np.eye(precision.shape[-1])
        return Derivatives(-(precision * offset**2).sum(-1) / 2, -precision * offset, -curvature)


def climb_blocks(
    sweep: Sweep, blocks: Ints, start: Floats, prior: Prior, width: int, tolerance: float = 1e-9
) -> Maxima:
    """With one segment, blocks are separate problems. Each has a row of `start` and of `prior`."""

    def objective(problems: Ints, points: Floats) -> Derivatives:
        likelihood = sweep(partial(_block_likelihoods, blocks[problems], points, width))
        return Derivatives(*map(np.add, likelihood, prior[problems](points)))

    return maximize(objective, start, prior.free, tolerance)


def _block_likelihoods(blocks: Ints, points: Floats, width: int, batch: Batch) -> Derivatives:
    parts = []
    for block, point in zip(blocks.tolist(), points, strict=True):
        evidence = batch.evidence[block]
        terms, size = evidence.terms(point.reshape(1, width, -1)), len(evidence.tallies)
        parts.append(accumulate(terms, evidence.weights[None], evidence.design, size, width))
    return Derivatives(*map(np.concatenate, zip(*parts, strict=True)))


def segments_likelihood(coefficients: Floats, batch: Batch) -> Derivatives:
    """The log-likelihood and its gradient, with the M step's curvature for each segment and block.

    That of the weights is a bound, whose first entry is minus the segment's expected size.
    """
    prior, posterior, scores, terms = batch.membership(coefficients)
    segments, _, width, _ = coefficients.shape
    parts = []
    for evidence, own in zip(batch.evidence, terms, strict=True):
        weights = np.zeros((segments, len(evidence)))
        add_at(weights, evidence.rows, posterior, evidence.users)
        parts.append(accumulate(own, weights, evidence.design, len(evidence.tallies), width))
    own = np.stack([prior, posterior - prior, -prior], axis=1)
    parts.append(
        accumulate(np.ascontiguousarray(own), np.ones(prior.shape), batch.design, 1, width)
    )
    _, gradient, hessian = (np.stack(part, axis=1) for part in zip(*parts, strict=True))
    return Derivatives(scores.sum(), gradient, hessian)
