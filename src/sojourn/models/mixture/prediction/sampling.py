"""State distributions by drawing chains from each user's mixing and averaging their results.

This is the paper's Θ-sampling (Algorithm 1), in rounds that go on until the estimated error meets a
tolerance. A plain chain is the case of one exact draw.
"""

import math
from collections.abc import Iterator

import numpy as np

from sojourn.core.arrays import Array, Floats
from sojourn.kernels.lanes import NARROW, WIDE, empty_lanes, zero_lanes
from sojourn.kernels.mixture.chains import span_chains, span_two_states, step_chains
from sojourn.kernels.mixture.strata import draw_factors
from sojourn.kernels.mixture.tally import Tally
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction.strata import digital_net, strata_table
from sojourn.models.mixture.prediction.topology import list_moves
from sojourn.models.mixture.prediction.users import Users

Batches = Iterator[tuple[slice, Floats]]
"""Slices of the users, each with its factors as `draw_factors` describes them."""

# Draws are used while they are still in the processor's cache.
_BATCH_BYTES = 2**20
# Limits on one round: its draws for each user, and its draws times the edges.
_LARGEST_NET = 2048
_MOST_STRATA = 2**20
# Sets the seeds of rounds far apart from any that a caller would choose.
_SEED_STEP = 2**32
# A user with a sum below `_MISSED` gets a small weight of their mean chain mixed in.
_MISSED = 1e-3
_MEAN_CHAIN_WEIGHT = 1e-4


def sampled(users: Users, horizons: Floats, emphasis: Floats, seed: int) -> Floats:
    """Return unnormalised (users, horizons, states), from as many draws as each user needs.

    The squared error that must meet the tolerance is weighted by `emphasis` (horizons, states).
    """
    edges = len(users.mixing.graph.edges)
    affordable = max(_MOST_STRATA // edges, 4 * WIDE)
    max_draws = min(_LARGEST_NET, 1 << (affordable.bit_length() - 1))  # A power of two.
    min_draws = np.minimum(_least_draws(users), max_draws)
    allowed_noise = users.tolerance**2
    out = np.zeros((len(min_draws), *emphasis.shape))
    noise = np.zeros(len(min_draws))
    rows = np.arange(len(min_draws))
    unfinished = users
    drawn = 0
    total_weight = 0.0
    while len(rows):
        draws = min(max(drawn, WIDE), max_draws)
        # Rounds are independent. A larger net is more than proportionally precise, so counts more.
        weight = math.sqrt(draws / WIDE)
        net, probes = digital_net(edges, draws)
        sums = zero_lanes(emphasis.size, dtype=probes.dtype)
        tally = Tally(out, noise, emphasis, probes, sums, rows, draws, weight)
        batches = _drawn_batches(unfinished, net, (seed + drawn * _SEED_STEP) % 2**64)
        _advance_chains(unfinished.mixing, unfinished.start, horizons, batches, tally)
        drawn += draws
        total_weight += weight * draws
        rows = rows[
            (noise[rows] > allowed_noise[rows] * total_weight**2) | (draws < min_draws[rows])
        ]
        unfinished = users[rows]

    # With small shapes every lane can miss two rare moves in a row, which log loss punishes.
    rows = np.flatnonzero((out < _MISSED).any(axis=(1, 2)))
    if len(rows):
        missed = users[rows]
        weight = out[rows, :1].sum(axis=2, keepdims=True) * (_MEAN_CHAIN_WEIGHT / NARROW)
        out[rows] += weight * mean_chain(missed.mixing, missed.start, horizons)
    return out


def mean_chain(mixing: Mixing, start: Floats, horizons: Floats) -> Floats:
    """Return unnormalised (users, horizons, states), with every spread taken as zero."""
    out = np.zeros((len(start), len(horizons), start.shape[1]))
    probes = np.empty((0, NARROW))
    emphasis = np.zeros(out.shape[1:])
    rows = np.arange(len(out))
    sums = zero_lanes(emphasis.size, dtype=probes.dtype)
    tally = Tally(out, np.empty(0), emphasis, probes, sums, rows, NARROW, 1.0)
    _advance_chains(mixing, start, horizons, _batches(mixing, 1, np.float64), tally)
    return out


def _least_draws(users: Users) -> Floats:
    """Return the size of round that each user needs, whatever their estimated error.

    A Gamma with a shape under 1 / draws fits in one stratum: a bias that the estimate cannot see.
    """
    if not users.mixing.graph.continuous:
        return np.zeros(len(users.key))
    return np.minimum(users.mixing.spread.max(axis=1), 8 / users.tolerance)


def _drawn_batches(users: Users, net: Array, seed: int) -> Batches:
    """Yield batches whose factors are one round of draws on `net`."""
    mixing = users.mixing
    edges, draws = net.shape
    table = strata_table(draws)
    strata = empty_lanes(edges, draws // WIDE, dtype=np.float32)
    for rows, factors in _batches(mixing, draws // WIDE, np.float32):
        distributions = mixing.mean[rows], mixing.spread[rows], bool(mixing.graph.continuous)
        draw_factors(*distributions, users.key[rows], np.uint64(seed), table, net, strata, factors)
        yield rows, factors


def _batches(mixing: Mixing, blocks: int, dtype: type) -> Batches:
    """Yield slices of the users, each with factors that start as 1. They share one buffer."""
    users, edges = mixing.mean.shape
    size = max(1, _BATCH_BYTES // max(1, empty_lanes(edges, blocks, dtype=dtype).nbytes))
    factors = empty_lanes(min(size, users), edges, blocks, dtype=dtype)
    factors.fill(1)
    for first in range(0, users, size):
        yield slice(first, first + size), factors[: users - first]


def _advance_chains(
    mixing: Mixing, start: Floats, horizons: Floats, batches: Batches, tally: Tally
) -> None:
    """Advance each batch's chains, in the precision of the tally's lanes."""
    graph = mixing.graph
    states = start.shape[1]
    dtype = tally.sums.dtype
    moves = list_moves(graph)
    advance = span_chains if graph.continuous else step_chains
    vectors = 2 + len(horizons) + 2 * states if graph.continuous else 2
    chain = empty_lanes(len(moves.edge), dtype=dtype)
    work = empty_lanes(vectors * states, dtype=dtype)
    for rows, factors in batches:
        problem = mixing.mean[rows], factors, start[rows], horizons
        batch_tally = tally._replace(rows=tally.rows[rows])
        if graph.continuous and states == len(graph.edges) == 2 and dtype == np.float32:
            span_two_states(*problem, batch_tally)
        else:
            advance(moves, *problem, chain, work, batch_tally)
