"""Uncertainty with several segments, which allows for not knowing who is in which."""

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.newton import covariance
from sojourn.models.mixture.evidence import Batch, batches
from sojourn.models.mixture.fit.objective import Prior
from sojourn.models.mixture.fit.population import Population
from sojourn.models.mixture.layout import WEIGHT_BLOCK, WEIGHT_LINE

MAX_COEFFICIENTS = 2_000
# The multiplications to spend on outer products, which limits how much of the sample is used.
_MAX_PRODUCTS = 40_000_000_000
_BATCH_CELLS = 2_000_000


def segment_covariance(population: Population, prior: Prior, coefficients: Floats) -> Floats | None:
    """Return `Estimate.covariance`, or None if over `MAX_COEFFICIENTS` coefficients are free.

    The information matrix is estimated by the outer products of the sampled users' gradients.
    """
    free = np.tile(prior.free, (len(coefficients), 1, 1))
    # The first segment's weight is the one that the others are measured against.
    free[0, WEIGHT_BLOCK] = False
    size = int(free.sum())
    if size > MAX_COEFFICIENTS:
        return None
    sample = population.sample[: _MAX_PRODUCTS // size**2]
    products = np.zeros((size, size))
    stride = 1 + _BATCH_CELLS // free.size
    for start in range(0, len(sample), stride):
        users = sample[start : start + stride]
        for batch in batches(users, population.layout, population.encoding, len(coefficients)):
            gradients = _gradients(batch, coefficients)[free.ravel()]
            products += gradients @ gradients.T
    precision = np.broadcast_to(prior.precision, free.shape)[free]
    information = products * population.size / len(sample) + np.diag(precision)
    joint = covariance(-information, np.ones(size, bool))
    position = (free.cumsum() - 1).reshape(free.shape)
    return joint[position[..., None], position[..., None, :]] * free[..., None] * free[..., None, :]


def _gradients(batch: Batch, coefficients: Floats) -> Floats:
    """Return (coefficients, users): the gradient of each user's log-likelihood."""
    prior, posterior, scores, terms = batch.membership(coefficients)
    lines = np.zeros((*coefficients.shape[:3], len(scores)))
    for block, (evidence, row_terms) in enumerate(zip(batch.evidence, terms, strict=True)):
        size = len(evidence.tallies)
        lines[:, block, :size][..., evidence.users] = row_terms[:, 1 : 1 + size, evidence.rows]
    lines *= posterior[:, None, None]
    lines[:, WEIGHT_BLOCK, WEIGHT_LINE] = posterior - prior
    return (lines[..., None, :] * batch.design).reshape(-1, len(scores))
