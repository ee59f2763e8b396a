import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, gammaln

from sojourn.kernels.mixture.likelihood import block_terms
from sojourn.kernels.regression import accumulate

both_times = pytest.mark.parametrize("continuous", [False, True])


def edge_likelihood(counts, exposure, weights, design, coefficients, continuous):
    """Each row's value, and the derivatives of their sum by the log spread's and levels' lines."""
    tallies = np.vstack([exposure, counts])
    size = len(tallies)
    terms = block_terms(tallies, np.exp(coefficients.reshape(1, size, -1) @ design.T), continuous)
    _, gradient, hessian = accumulate(terms, weights[None], design.T.copy(), size, size)
    return terms[0, 0], gradient[0], hessian[0]


def rows(continuous):
    """Counts, exposure, weights, and a design with two features."""
    random = np.random.default_rng(0)
    exposure = random.integers(1, 60, 50)
    counts = random.binomial(exposure, random.random(50)).astype(float)
    design = np.column_stack([np.ones(50), random.normal(size=(50, 2))])
    return counts, exposure * (0.37 if continuous else 1.0), random.random(50), design


@both_times
@pytest.mark.parametrize("log_spread", [-np.inf, -5.0, 0.0, 6.0])
def test_values_are_scipys_without_the_number_of_orderings(continuous, log_spread):
    counts, exposure, weights, design = rows(continuous)
    coefficients = np.array([log_spread, 0.4, 0.1, -0.5, 0.3, -0.2])
    level, spread = design @ coefficients[3:], np.exp(design @ coefficients[:3])
    if continuous:
        mean = np.exp(level) * exposure
        orderings = counts * np.log(exposure) - gammaln(counts + 1)
        law = stats.poisson(mean)
        if spread.any():
            law = stats.nbinom(1 / spread, 1 / (1 + spread * mean))
    else:
        mean = expit(level)
        spread *= np.sqrt(mean * (1 - mean))
        orderings = gammaln(exposure + 1) - gammaln(counts + 1) - gammaln(exposure - counts + 1)
        law = stats.binom(exposure, mean)
        if spread.any():
            law = stats.betabinom(exposure, mean / spread, (1 - mean) / spread)
    values, _, _ = edge_likelihood(counts, exposure, weights, design, coefficients, continuous)
    np.testing.assert_allclose(values, law.logpmf(counts) - orderings, atol=1e-10)


@pytest.mark.parametrize(("continuous", "edges"), [(False, 1), (False, 4), (True, 1)])
@pytest.mark.parametrize("log_spread", [-12.0, -5.0, 0.0, 6.0])
def test_derivatives_match_finite_differences(continuous, edges, log_spread):
    counts, exposure, weights, design = rows(continuous)
    counts = np.random.default_rng(1).multinomial(counts.astype(int), edges * [1 / edges]).T

    def at(point):
        return edge_likelihood(counts, exposure, weights, design, point, continuous)

    point = np.array([log_spread, 0.4, 0.1, *np.linspace(-1, 0.5, 3 * edges)])
    _, gradient, hessian = at(point)
    for axis, step in enumerate(1e-5 * np.eye(len(point))):
        above, below = at(point + step), at(point - step)
        assert gradient[axis] == pytest.approx(weights @ (above[0] - below[0]) / 2e-5, abs=1e-6)
        np.testing.assert_allclose(hessian[axis], (above[1] - below[1]) / 2e-5, atol=1e-6)


@both_times
def test_the_slope_in_a_vanishing_spread_is_the_overdispersion_score(continuous):
    counts, exposure, weights, design = rows(continuous)
    point = np.array([-60.0, 0, 0, 0, 0, 0])
    _, gradient, _ = edge_likelihood(counts, exposure, weights, design, point, continuous)
    if continuous:
        score = ((counts - exposure) ** 2 - counts) / 2
    else:
        score = ((2 * counts - exposure) ** 2 - exposure) / 4
    assert gradient[0] / np.exp(-60) == pytest.approx(weights @ score, rel=1e-10)
