"""Forecasts on a small joint space, by importance sampling of each user's own rates.

Rates are drawn from the gammas that the user's expected statistics would give, had they been seen,
and each draw is weighed by the exact chance of the evidence. For whole paths those gammas are the
posterior, and the weights are equal.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Keys
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.joint.lanes import LaneWorkspace, RateDraws, WeightedBlocks, weigh_users
from sojourn.kernels.lanes import WIDE, empty_lanes
from sojourn.kernels.mixture.strata import draw_factors
from sojourn.models.ctbn.completion import is_whole, last_states
from sojourn.models.ctbn.exact import joint_number, lay_out_space, smooth
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.targets import Targets
from sojourn.models.mixture.prediction.strata import digital_net, strata_table

_LARGEST_NET = 2048
"""The most draws in one digital net, a set of stratified draws. More draws take several nets."""
_BATCH_BYTES = 2**21
_SEED_STEP = 2**32
"""Keeps apart the seeds of different nets."""


class WeighedForecasts(NamedTuple):
    """Each user's importance-weighted forecast, and how far to trust it."""

    chances: Floats
    """(users, times, events): the chance that each event holds at each time."""
    error: Floats
    """(users,) the largest standard error, were the draws independent. Strata make it less."""
    effective_share: Floats
    """(users,) the effective sample size over the number of draws; NaN if float32 failed."""


def forecast_by_weighing(
    model: NetworkModel,
    observations: Observations,
    key: Keys,
    targets: Targets,
    draws: int,
    seed: int,
) -> WeighedForecasts:
    """Average the forecast over weighted draws of each user's rates.

    `draws` must be at least `WIDE`, the number of lanes, and is rounded up to whole nets.
    """
    network = model.network
    tallies = network.tally(observations, each=True)
    hidden = ~is_whole(observations, len(network.variables))
    known_state = np.where(
        hidden, -1, joint_number(network, last_states(observations, len(network.variables)))
    )
    times = targets.times
    holds = np.ascontiguousarray(targets.holds(network).T, np.bool_)
    if hidden.any():
        tallies[hidden] = smooth(network, observations.select(hidden), each=True).statistics
    mean, spread = model.personal(tallies)
    cells = np.flatnonzero((network.rates > 0) & (model.spread > 0))
    edge = np.full(len(network.rates), -1)
    edge[cells] = np.arange(len(cells))
    # The draws already lean on these statistics, so the weights must not count them again.
    counts = (tallies[:, cells] * hidden[:, None]).astype(np.float32)
    exposure = tallies[:, network.diagonal]
    expected = ((mean * exposure)[:, cells] * hidden[:, None]).astype(np.float32)
    edge_mean = np.ascontiguousarray(mean[:, cells])
    edge_spread = np.ascontiguousarray(spread[:, cells])

    net_size = min(1 << (draws - 1).bit_length(), _LARGEST_NET)
    nets = math.ceil(draws / net_size)
    blocks = net_size // WIDE
    table = strata_table(net_size)
    net, _ = digital_net(len(cells), net_size)
    space, matrix = lay_out_space(network)
    joint_size = network.joint_size
    lanes = partial(empty_lanes, dtype=np.float32)
    vectors = LaneWorkspace(
        rates=lanes(len(edge)),
        belief=lanes(joint_size),
        stay=lanes(joint_size),
        term=lanes(joint_size),
        following=lanes(joint_size),
    )
    factor_bytes = 4 * len(cells) * net_size
    result_bytes = 8 * (nets + blocks) * len(times) * (joint_size + len(holds))
    batch = min(max(1, _BATCH_BYTES // (factor_bytes + result_bytes)), len(key))
    strata = lanes(len(cells), blocks)
    factor_buffer = lanes(batch, len(cells), blocks)

    def weigh(users: slice, number: int) -> WeightedBlocks:
        count = len(key[users])
        seed_word = np.uint64((seed + number * _SEED_STEP) % 2**64)
        factors = factor_buffer[:count]
        draw_factors(
            edge_mean[users],
            edge_spread[users],
            True,
            key[users],
            seed_word,
            table,
            net,
            strata,
            factors,
        )
        flat = factors.reshape(count, len(cells), net_size)
        log_weight = np.einsum("ue,ued->ud", expected[users], flat)
        if counts[users].any():
            log_weight -= np.einsum("ue,ued->ud", counts[users], np.log(flat))
        top = log_weight.max(axis=1, keepdims=True)
        weight = np.exp(log_weight - top).reshape(count, blocks, WIDE)
        out = WeightedBlocks(
            log_scale=np.empty((count, blocks)),
            squares=np.empty((count, blocks)),
            belief=np.empty((count, blocks, len(times), joint_size)),
            variance=np.empty((count, blocks, len(times), len(holds))),
        )
        drawn = RateDraws(mean[users], edge, network.diagonal, factors, weight)
        weigh_users(
            space,
            drawn,
            observations.select(users),
            known_state[users],
            times,
            holds,
            matrix,
            vectors,
            out,
        )
        return out._replace(log_scale=out.log_scale + top)

    def average(users: slice) -> WeighedForecasts:
        _, squares, belief, variance = _pooled(
            [_pooled([weigh(users, index)]) for index in range(nets)]
        )
        error = np.sqrt(variance.max(axis=(1, 2, 3)))
        return WeighedForecasts(
            belief[:, 0] @ holds.T, error, 1 / (squares[:, 0] * nets * net_size)
        )

    parts = [average(slice(first, first + batch)) for first in range(0, len(key), batch)]
    return WeighedForecasts(*map(np.concatenate, zip(*parts, strict=True)))


def _pooled(parts: list[WeightedBlocks]) -> WeightedBlocks:
    """Merge all the blocks of all the parts into one, each in proportion to its total weight."""
    log_scale, squares, belief, variance = map(np.hstack, zip(*parts, strict=True))
    top = log_scale.max(axis=1, keepdims=True)
    total = np.exp(log_scale - top).sum(axis=1, keepdims=True)
    share = np.exp(log_scale - top) / total
    return WeightedBlocks(
        top + np.log(total),
        (share**2 * squares).sum(axis=1, keepdims=True),
        np.einsum("ub,ubtj->utj", share, belief)[:, None],
        np.einsum("ub,ubte->ute", share**2, variance)[:, None],
    )
