import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der, rosen_hess

from sojourn.inference.newton import Derivatives, maximize


def valley(_, points):
    terms = rosen, rosen_der, rosen_hess
    return Derivatives(*(-np.array([term(point) for point in points]) for term in terms))


def test_a_curved_ridge_is_climbed_from_anywhere():
    start = np.random.default_rng(0).uniform(-3, 3, (20, 2))
    maxima = maximize(valley, start, np.ones((20, 2), bool))
    assert maxima.converged.all()
    np.testing.assert_allclose(maxima.points, 1, atol=1e-4)


def test_a_held_coordinate_does_not_move():
    maxima = maximize(valley, np.array([[2.0, 0.0]]), np.array([[False, True]]))
    assert maxima.points[0].tolist() == [2, pytest.approx(4)]


def test_a_supremum_at_infinity_takes_few_passes():
    visited = []

    def tail(_, points):
        visited.append(points)
        height = -np.exp(points)
        return Derivatives(height[:, 0], height, height[:, None])

    maxima = maximize(tail, np.zeros((1, 1)), np.ones((1, 1), bool))
    assert maxima.converged.all()
    assert maxima.values[0] > -1e-9
    assert len(visited) <= 10


@pytest.mark.parametrize("slope", [1.0, np.nan])
def test_a_function_with_no_maximum_is_not_called_converged(slope):
    def line(_, points):
        return Derivatives(slope * points[:, 0], np.full((1, 1), slope), np.zeros((1, 1, 1)))

    assert not maximize(line, np.zeros((1, 1)), np.ones((1, 1), bool)).converged.any()
