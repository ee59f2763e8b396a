"""A network's rates: in closed form from whole paths, and by EM from the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Keys
from sojourn.core.observations import Observations, join_observations
from sojourn.inference.passes import run_in_parallel
from sojourn.models.ctbn.completion import complete, is_small
from sojourn.models.ctbn.exact import expectations
from sojourn.models.ctbn.network import Network

_MAX_CYCLES = 500
_TOLERANCE = 1e-9
"""Exact EM stops when a cycle changes the log evidence by less than this share of it."""
_SAMPLED_ROUNDS = 40
_AVERAGED_ROUNDS = 20
"""Stochastic EM runs a fixed number of rounds, and averages the statistics of this many last."""
_MAX_DRIFT = 5
"""Stochastic EM has converged if no count drifts by this many standard errors."""


class Chunk(NamedTuple):
    """The evidence of some users, and the key of each one's random draws."""

    evidence: Observations
    key: Keys


class Estimate(NamedTuple):
    """A fitted network, and the (cells,) expected statistics of the users under it."""

    network: Network
    statistics: Floats
    converged: bool
    log_evidence: float | None = None
    """The log likelihood of all users' evidence, if it is known exactly."""


def maximize(network: Network, statistics: Floats, prior: float) -> Network:
    """The M step: the network with the rates that fit the (cells,) `statistics`.

    Each rate is shrunk towards that of the same move pooled over all configurations of the parents,
    with the weight of `prior` jumps. A rate of zero in `network` is a move that cannot happen, and
    stays so.
    """
    rates = []
    for variable, tallies in zip(network.variables, network.by_variable(statistics), strict=True):
        exposure = tallies.diagonal(axis1=1, axis2=2)[:, :, None]
        possible = variable.rates > 0
        exits = np.maximum(possible[0].sum(axis=1, keepdims=True), 1)
        pooled_exposure = np.maximum(exposure.sum(axis=0), 1e-6 * exposure.sum() + 1e-300)
        pooled = (tallies.sum(axis=0) + prior / exits) / pooled_exposure
        rates.append((possible * (tallies + prior) / (exposure + prior / pooled)).ravel())
    return network.with_rates(np.concatenate(rates))


@dataclass(frozen=True, eq=False)
class HiddenPathFitter:
    """Fits rates by EM to users whose paths are partly hidden, in chunks that run side by side."""

    chunks: Sequence[Chunk]
    prior: float
    """The weight, in jumps, with which each rate is shrunk: see `maximize`."""
    threads: int | None

    def paths(
        self,
        network: Network,
        seed: int,
        current: Sequence[Observations] | None = None,
        rates: Sequence[Floats] | None = None,
    ) -> list[Observations]:
        """Draw whole posterior paths for each chunk. `current` and `rates` go chunk by chunk."""
        work = []
        for index, chunk in enumerate(self.chunks):
            chunk_paths = current[index] if current else None
            chunk_rates = rates[index] if rates else None
            work.append(
                partial(
                    complete, network, chunk.evidence, chunk.key, seed, chunk_paths, chunk_rates
                )
            )
        return [paths for paths, _ in run_in_parallel(work, self.threads, remote=True)]

    def fit(self, network: Network, seed: int, tolerance: float = _TOLERANCE) -> Estimate:
        """Run EM from `network`: exactly if its joint space is small, and otherwise by sampling."""
        if is_small(network):
            return self._exact(network, tolerance)
        paths = None
        tallies = []
        for number in range(_SAMPLED_ROUNDS):
            paths = self.paths(network, seed + number, paths)
            tallies.append(network.tally(join_observations(paths))[0])
            network = maximize(network, tallies[-1], self.prior)
        # It has settled if the two halves of the last rounds differ by no more than chance would.
        early, late = np.mean(np.split(np.array(tallies[-_AVERAGED_ROUNDS:]), 2), axis=1)
        moves = network.rates > 0
        gap = np.abs(early - late)[moves] / np.sqrt(early + late + 1)[moves]
        statistics = (early + late) / 2
        return Estimate(
            maximize(network, statistics, self.prior), statistics, gap.max(initial=0) < _MAX_DRIFT
        )

    def _exact(self, network: Network, tolerance: float) -> Estimate:
        """EM with squared extrapolation (Varadhan and Roland), on the log rates."""
        moves = network.rates > 0

        def step(log_rates: Floats) -> tuple[Floats, Estimate]:
            rates = np.zeros(len(moves))
            rates[moves] = np.exp(log_rates)
            current = network.with_rates(rates)
            parts = run_in_parallel(
                [partial(expectations, current, chunk.evidence) for chunk in self.chunks],
                self.threads,
                remote=True,
            )
            scores = np.concatenate([log_evidence for log_evidence, _ in parts])
            statistics = np.sum([summed[0] for _, summed in parts], axis=0)
            updated = np.log(maximize(current, statistics, self.prior).rates[moves])
            return updated, Estimate(
                current, statistics, False, float(scores[np.isfinite(scores)].sum())
            )

        point = np.log(network.rates[moves])
        previous_value = -np.inf
        for _ in range(_MAX_CYCLES):
            once, estimate = step(point)
            value = estimate.log_evidence or 0.0
            if abs(value - previous_value) <= tolerance * (1 + abs(value)):
                return estimate._replace(converged=True)
            twice, at_once = step(once)
            slope = once - point
            curvature = twice - 2 * once + point
            weight = estimate.statistics[moves] + 1
            length = np.clip(np.sqrt(slope**2 @ weight / (curvature**2 @ weight + 1e-300)), 1, 30)
            # Faster rates make every later step slower, so the extrapolation is clipped.
            extrapolated, at_extrapolated = step(
                point + np.clip(2 * length * slope + length**2 * curvature, -2, 1)
            )
            improved = (at_extrapolated.log_evidence or 0) >= (at_once.log_evidence or 0)
            point = extrapolated if improved else twice
            previous_value = value
        return estimate
