"""One segment with features: a ridge regression on every parameter, its strength by evidence."""

from functools import partial

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.newton import Maxima, covariance, resolution
from sojourn.models.mixture.fit.objective import ROUGH, TETHER, Estimate, Prior, climb_blocks
from sojourn.models.mixture.fit.population import Population

_FIRST_USERS = 4_000
_FIRST_PENALTY = np.array([4.0, 4.0])
# The choice counts one made-up slope of this size, which keeps the penalty positive and finite.
_TYPICAL_SLOPE = 0.2
_UPDATES = 15


def fit_regression(population: Population, pooled: Estimate, penalty: float | None) -> Estimate:
    encoding, width = population.encoding, population.layout.width
    around = partial(Prior.around, pooled, encoding.columns)
    blocks = np.arange(len(population.layout.sizes))
    everyone = population.everyone(encoding)

    # Each climb starts the next. A sample may lack a rare move, so its intercepts are tethered.
    prior = around(TETHER, _FIRST_PENALTY)[:-1]
    first = population.some(slice(_FIRST_USERS), encoding)
    maxima = climb_blocks(first, blocks, prior.center, prior, width, ROUGH)
    complete = len(population.sample) == population.size
    if population.size > _FIRST_USERS and (penalty is None or not complete):
        sample = everyone if complete else population.some(slice(None), encoding)
        maxima = climb_blocks(sample, blocks, maxima.points, prior, width, ROUGH)
    if penalty is None:
        strength = _choose_penalty(maxima, prior, encoding.columns)
    else:
        strength = np.full(2, float(penalty))
    prior = around(0, strength)[:-1]
    points, values, hessians, converged = climb_blocks(
        everyone, blocks, maxima.points, prior, width
    )
    log_likelihood = float((values - prior(points).value).sum())

    # Where features explain all of a spread, its climb ends far out on a flat tail.
    flat = (np.abs(hessians[:, 0, 0]) < resolution(values)) & (points[:, 0] < prior.center[:, 0])
    free = prior.free.copy()
    points[flat, : encoding.columns] = free[flat, : encoding.columns] = 0
    points[flat, 0] = -np.inf
    uncertainty = covariance(hessians, free)
    estimate = Estimate.of_blocks(width, points, uncertainty, log_likelihood, bool(converged.all()))
    return estimate._replace(penalty=(float(strength[0]), float(strength[1])))


def _choose_penalty(maxima: Maxima, prior: Prior, columns: int) -> Floats:
    """For levels and for log scales, by MacKay's updates on the likelihood's quadratic model."""
    place = np.arange(prior.free.shape[1])
    slopes = prior.free & (place % columns > 0)
    groups = np.array([slopes & (place >= columns), slopes & (place < columns)])
    identity = np.eye(len(place))
    # Held coordinates get a unit curvature of their own, and so drop out.
    fitted = np.linalg.inv(
        covariance(maxima.hessians, prior.free) + ~prior.free[..., None] * identity
    )
    pull = np.einsum("bij,bj->bi", fitted, prior.offset(maxima.points))
    curvatures, axes = np.linalg.eigh(fitted - (slopes * prior.precision)[..., None] * identity)
    information = (axes * np.maximum(curvatures, 0)[:, None]) @ axes.swapaxes(1, 2)
    strength = _FIRST_PENALTY
    for _ in range(_UPDATES):
        precision = np.einsum("g,gbi->bi", strength, groups)
        inverse = np.linalg.inv(information + (precision + 1e-8)[..., None] * identity)
        determined = 1 - precision * inverse.diagonal(axis1=1, axis2=2)
        squares = np.einsum("bij,bj->bi", inverse, pull) ** 2
        count, total = np.einsum("gbi,kbi->kg", groups, [determined, squares])
        strength = (count + 1) / (total + _TYPICAL_SLOPE**2)
    return strength
