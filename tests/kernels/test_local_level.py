"""The Kalman recursions, against the dense covariance of the same Gaussian process."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import t

from sojourn.kernels.local_level import filter_series, solve_series

PERIODS, DAMPING, PERSISTENCE = 25, 0.9, 0.6
GRID = np.array([[0.04, 0.01, 0.09, 0.02], [0.2, 0.0, 0.0, 0.1]])


@pytest.fixture
def series():
    """Values, their noise and the level's jumps. The first period and two others are missing."""
    random = np.random.default_rng(0)
    noise, jumps = random.uniform(0.01, 0.3, PERIODS), np.zeros(PERIODS)
    noise[[0, 7, 8]], jumps[12] = np.inf, 2.0
    return random.normal(0, 0.4, PERIODS).cumsum(), noise, jumps


def dense_covariances(variances, noise, jumps):
    """Those of the observed values, of the state after them with those, and of that state."""
    level, slope, swing, own_noise = variances
    step = np.array([[1, 1, 0], [0, DAMPING, 0], [0, 0, PERSISTENCE]])
    renewed = [level, slope * (1 - DAMPING**2), swing * (1 - PERSISTENCE**2)]
    shocks = np.array([[100, slope, swing]] + [renewed] * PERIODS)
    shocks[:-1, 0] += jumps
    transition = np.kron(np.eye(PERIODS + 1, k=-1), step)
    loadings = np.linalg.inv(np.eye(len(transition)) - transition)
    states = loadings @ np.diag(shocks.ravel()) @ loadings.T
    observed = np.flatnonzero(np.isfinite(noise))
    reading = block_diag(*[[1, 0, 1]] * (PERIODS + 1))[observed]
    values = reading @ states @ reading.T + np.diag(noise[observed] + own_noise)
    return values, states[-3:] @ reading.T, states[-3:, -3:]


@pytest.mark.parametrize("variances", GRID)
def test_solving_multiplies_by_the_inverse_covariance(series, variances):
    values, noise, jumps = series
    columns, observed = np.array([values, np.ones(PERIODS)]), np.isfinite(noise)
    expected = np.zeros_like(columns)
    covariance = dense_covariances(variances, noise, jumps)[0]
    expected[:, observed] = np.linalg.solve(covariance, columns[:, observed].T).T
    solved = solve_series(columns, noise, jumps, variances, DAMPING, PERSISTENCE)
    np.testing.assert_allclose(solved, expected, atol=1e-8)


def test_filtering_conditions_the_state_on_the_observed_values(series):
    values, noise, jumps = series
    observed = np.isfinite(noise)
    _, means, covariances = filter_series(*series, np.ones(PERIODS), GRID, DAMPING, PERSISTENCE)
    for variances, mean, covariance in zip(GRID, means, covariances, strict=True):
        of_values, between, of_state = dense_covariances(variances, noise, jumps)
        gain = between @ np.linalg.inv(of_values)
        np.testing.assert_allclose(mean, gain @ values[observed], atol=1e-8)
        np.testing.assert_allclose(covariance, of_state - gain @ between.T, atol=1e-8)


def test_scores_are_students_densities_of_the_surprises_after_the_first(series):
    values, noise, jumps = series
    observed, weight = np.isfinite(noise), np.linspace(0.5, 1, PERIODS)
    expected = []
    for variances in GRID:
        root = np.linalg.cholesky(dense_covariances(variances, noise, jumps)[0])
        surprises = np.linalg.solve(root, values[observed]) * root.diagonal()
        densities = t.logpdf(surprises, 6, scale=root.diagonal() * np.sqrt(4 / 6))
        expected.append(weight[observed][1:] @ densities[1:])
    scores = filter_series(*series, weight, GRID, DAMPING, PERSISTENCE)[0]
    # Scores leave out a constant that all candidates share.
    np.testing.assert_allclose(np.diff(scores), np.diff(expected))
