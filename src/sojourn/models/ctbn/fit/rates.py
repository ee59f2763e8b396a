"""A network's rates: in closed form from whole paths, and by EM from the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Keys
from sojourn.core.observations import Observations, join_observations
from sojourn.inference.passes import side_by_side
from sojourn.models.ctbn.completion import complete, is_small
from sojourn.models.ctbn.exact import expectations
from sojourn.models.ctbn.network import Network

_MAX_CYCLES, _TOLERANCE = 500, 1e-9
_SAMPLED_ROUNDS, _AVERAGED_ROUNDS = 40, 20


class Chunk(NamedTuple):
    evidence: Observations
    key: Keys


class Estimate(NamedTuple):
    network: Network
    statistics: Floats
    converged: bool
    log_evidence: float | None = None
    """If it is known exactly."""


def maximize(network: Network, statistics: Floats, prior: float) -> Network:
    """Each rate leans on its move's pooled rate, with the weight of `prior` jumps.

    A rate of zero in `network` is a move that cannot happen, and stays so.
    """
    rates = []
    for variable, own in zip(network.variables, network.by_variable(statistics), strict=True):
        dwell, possible = own.diagonal(axis1=1, axis2=2)[:, :, None], variable.rates > 0
        rivals = np.maximum(possible[0].sum(axis=1, keepdims=True), 1)
        total = np.maximum(dwell.sum(axis=0), 1e-6 * dwell.sum() + 1e-300)
        pooled = (own.sum(axis=0) + prior / rivals) / total
        rates.append((possible * (own + prior) / (dwell + prior / pooled)).ravel())
    return network.with_rates(np.concatenate(rates))


@dataclass(frozen=True, eq=False)
class Learner:
    """Users whose paths are partly hidden, in chunks that run side by side."""

    chunks: Sequence[Chunk]
    prior: float
    threads: int | None

    def paths(
        self,
        network: Network,
        seed: int,
        current: Sequence[Observations] | None = None,
        rates: Sequence[Floats] | None = None,
    ) -> list[Observations]:
        work = [
            partial(complete, network, *chunk, seed, current and current[at], rates and rates[at])  # type: ignore[arg-type]
            for at, chunk in enumerate(self.chunks)
        ]
        return [paths for paths, _ in side_by_side(work, self.threads, remote=True)]

    def fit(self, network: Network, seed: int, tolerance: float = _TOLERANCE) -> Estimate:
        if is_small(network):
            return self._exact(network, tolerance)
        paths, tallies = None, []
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
            maximize(network, statistics, self.prior), statistics, gap.max(initial=0) < 5
        )

    def _exact(self, network: Network, tolerance: float) -> Estimate:
        """EM with squared extrapolation (Varadhan and Roland), on the log rates."""
        moves = network.rates > 0

        def step(logs: Floats) -> tuple[Floats, Estimate]:
            rates = np.zeros(len(moves))
            rates[moves] = np.exp(logs)
            here = network.with_rates(rates)
            parts = side_by_side(
                [partial(expectations, here, it.evidence) for it in self.chunks],
                self.threads,
                remote=True,
            )
            scores = np.concatenate([part[0] for part in parts])
            statistics = np.sum([part[1][0] for part in parts], axis=0)
            better = np.log(maximize(here, statistics, self.prior).rates[moves])
            return better, Estimate(
                here, statistics, False, float(scores[np.isfinite(scores)].sum())
            )

        point, before = np.log(network.rates[moves]), -np.inf
        for _ in range(_MAX_CYCLES):
            once, estimate = step(point)
            value = estimate.log_evidence or 0.0
            if abs(value - before) <= tolerance * (1 + abs(value)):
                return estimate._replace(converged=True)
            twice, middle = step(once)
            slope, bend = once - point, twice - 2 * once + point
            weight = estimate.statistics[moves] + 1
            length = np.clip(np.sqrt(slope**2 @ weight / (bend**2 @ weight + 1e-300)), 1, 30)
            # Faster rates make every later step slower, so a leap stays near.
            leap, landed = step(point + np.clip(2 * length * slope + length**2 * bend, -2, 1))
            point, before = (
                leap if (landed.log_evidence or 0) >= (middle.log_evidence or 0) else twice,
                value,
            )
        return estimate
