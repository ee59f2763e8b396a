"""Curves that are given by their values at a few knots: straight between them, and flat beyond."""

import numpy as np

from sojourn.core.arrays import Floats, Ints


def between_knots(points: Floats | Ints, knots: Floats | Ints) -> tuple[Ints, Floats]:
    """For each point, the knot before it and the weight of the one after. There are two or more."""
    position = np.interp(points, knots, np.arange(len(knots)))
    before = np.minimum(position.astype(np.uint64), np.uint64(len(knots) - 2))
    return before, position - before


def knot_columns(points: Floats | Ints, knots: Floats | Ints) -> Floats:
    """(knots, points): the weight of each knot's value in the curve at each point."""
    position = np.interp(points, knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(position - np.arange(len(knots))[:, None]), 0)


def knots_back_from(last: int, first: int, growth: float, most: int) -> Ints:
    """Two or more periods from `first` to `last`, whose gaps grow with the distance from `last`.

    A gap is `growth` times that distance, or more if that would make more than `most` knots.
    """
    span = max(last - first, 1)
    count = int(np.clip(np.log1p(growth * span) / growth + 1, 2, most))
    distances = (np.geomspace(1, 1 + growth * span, count) - 1) / growth
    return np.unique(last - distances.round().astype(np.int64))


def random_walk_covariance(knots: Floats | Ints, variance: float) -> Floats:
    """Of a random walk at the knots, with that variance a unit, about its own mean over them."""
    distance = np.abs(np.subtract.outer(knots, knots)).astype(np.float64)
    weight = np.gradient(np.asarray(knots, np.float64))
    to_mean = distance @ weight / weight.sum()
    return variance / 2 * (to_mean + to_mean[:, None] - distance - to_mean @ weight / weight.sum())
