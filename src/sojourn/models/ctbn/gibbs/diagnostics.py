"""R-hat, effective sample size and Monte Carlo error, from sums over batches of sweeps."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints

MAX_R_HAT = 1.05
MIN_ESS = 100
_STUCK = 1e6
"""Stands for the infinite R-hat of chains that differ and never move, which JSON cannot hold."""


class Batches(NamedTuple):
    """Sums of the sampled quantities over consecutive batches of each chain's sweeps."""

    sweeps: Ints
    """(batches,) the number of sweeps in each, which is all but equal."""
    sums: Floats
    """(chains, batches, quantities)"""
    squares: Floats
    """(quantities,) the squares, summed over all sweeps of all chains."""

    def followed_by(self, later: "Batches") -> "Batches":
        sums = np.concatenate([self.sums, later.sums], axis=1)
        return Batches(np.append(self.sweeps, later.sweeps), sums, self.squares + later.squares)

    def paired(self) -> "Batches":
        """Merge neighbours, to give half as many batches that are twice as long."""
        sums = self.sums[:, ::2] + self.sums[:, 1::2]
        return Batches(self.sweeps[::2] + self.sweeps[1::2], sums, self.squares)


class Estimates(NamedTuple):
    """Posterior means, their split R-hat, effective sample size and Monte Carlo standard error.

    Each is (quantities,). A quantity that never varies has an R-hat of 1, no error and a full ESS.
    """

    mean: Floats
    r_hat: Floats
    ess: Floats
    error: Floats


def estimate(batches: Batches) -> Estimates:
    """Pool the chains into each quantity's mean and its diagnostics."""
    sweeps, sums, squares = batches
    draws = len(sums) * int(sweeps.sum())
    mean = sums.sum(axis=(0, 1)) / draws
    variance = squares / draws - mean**2
    # What is left of a constant is rounding.
    varies = variance > 1e-10 * mean**2
    r_hat = np.ones_like(mean)
    ess = np.full_like(mean, draws)
    spread = variance[varies]
    excess = sums[:, :, varies] - sweeps[:, None] * mean[varies]

    halves = [half for half in np.array_split(np.arange(len(sweeps)), 2) if len(half)]
    between = sum(
        (excess[:, half].sum(axis=1) ** 2).sum(axis=0) / sweeps[half].sum() for half in halves
    )
    r_hat[varies] = np.sqrt(spread / np.maximum(spread - between / draws, spread / _STUCK**2))
    ess[varies] = draws * spread / np.maximum(_long_run_variance(excess) / draws, spread)
    return Estimates(mean, r_hat, ess, np.sqrt(np.where(varies, variance, 0) / ess))


def _long_run_variance(excess: Floats) -> Floats:
    """The variance of the sum of all batches, by Geyer's initial monotone sequence.

    Batches are centred on the mean of all chains, so chains that disagree count as correlated.
    """
    count = excess.shape[1]

    def covariance(lag: int) -> Floats:
        return np.einsum("cbq,cbq->q", excess[:, lag:], excess[:, : count - lag])

    lag_zero = covariance(0)
    total = -lag_zero
    pair = np.full_like(lag_zero, np.inf)
    for lag in range(0, count - 1, 2):
        pair = np.clip(covariance(lag) + covariance(lag + 1), 0, pair)
        total += 2 * pair
        if not pair.any():
            break
    return np.maximum(total, lag_zero)
