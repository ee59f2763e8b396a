"""Calibrating a sample's weights to totals that are known for the whole population."""

import numpy as np

from sojourn.core.arrays import Floats, Ints

# A cell with this many sampled users closes half of its gap, so a few cannot be bent far.
_HALF_TRUSTED = 2
_MOST_STEPS, _TOLERANCE = 25, 1e-4
_LARGEST_FACTOR = 3


def calibrate(weight: Floats, user: Ints, cell: Ints, totals: Floats) -> Floats:
    """The weights near `weight` by which the users in each cell add up to about its total.

    Each pair of `user` and `cell` says that the user counts in that cell, which indexes `totals`.
    This is the regression estimator, with a ridge. It scales only the part of a weight that stands
    for other users, so a weight of one stays one.
    """
    from scipy.sparse import coo_array

    membership = coo_array((np.ones(len(user)), (user, cell)), (len(weight), len(totals)))
    by_cell, others = membership.T, weight - 1
    spread = by_cell @ others
    ridge = _HALF_TRUSTED * (by_cell @ others**2 + 1) / (spread + 1)

    # Conjugate gradients on the normal equations, preconditioned by their diagonal.
    residual = np.where(spread > 0, totals - by_cell @ weight, 0)
    direction = residual / (spread + ridge)
    error = first_error = (residual * direction).sum()
    adjustment = np.zeros(len(weight))
    for _ in range(_MOST_STEPS):
        if error <= _TOLERANCE * first_error:
            break
        change = membership @ direction
        response = by_cell @ (others * change) + ridge * direction
        step = error / (direction * response).sum()
        adjustment += step * change
        residual -= step * response
        scaled = residual / (spread + ridge)
        previous_error, error = error, (residual * scaled).sum()
        direction = scaled + error / previous_error * direction
    return 1 + others * np.clip(1 + adjustment, 1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
