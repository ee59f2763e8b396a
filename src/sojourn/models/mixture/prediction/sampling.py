"""Θ-sampling (Algorithm 1) to a tolerance, and the plain chain as its case of one exact draw."""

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

# Draws are used while they are still in the processor's cache.
_BATCH_BYTES = 2**20
_LARGEST_NET, _MOST_STRATA = 2048, 2**20
_SEED_STEP = 2**32
_MISSED, _MEAN_CHAIN_WEIGHT = 1e-3, 1e-4


def sampled(users: Users, horizons: Floats, emphasis: Floats, seed: int) -> Floats:
    """Unnormalised (users, horizons, states), on as many draws as each user needs.

    The squared error that must meet the tolerance is weighted by `emphasis` (horizons, states).
    """
    edges = len(users.mixing.graph.edges)
    largest = min(_LARGEST_NET, 1 << max(_MOST_STRATA // edges, 4 * WIDE).bit_length() - 1)
    least, allowed = np.minimum(_least_draws(users), largest), users.tolerance**2
    out, noise = np.zeros((len(least), *emphasis.shape)), np.zeros(len(least))
    rows, some, drawn, total = np.arange(len(least)), users, 0, 0.0
    while len(rows):
        draws = min(max(drawn, WIDE), largest)
        # Rounds are independent. A larger net is more than proportionally precise, so counts more.
        weight = math.sqrt(draws / WIDE)
        net, probes = digital_net(edges, draws)
        sums = zero_lanes(emphasis.size, dtype=probes.dtype)
        tally = Tally(out, noise, emphasis, probes, sums, rows, draws, weight)
        batches = _drawn(some, net, (seed + drawn * _SEED_STEP) % 2**64)
        _run(some.mixing, some.start, horizons, batches, tally)
        drawn, total = drawn + draws, total + weight * draws
        rows = rows[(noise[rows] > allowed[rows] * total**2) | (draws < least[rows])]
        some = users[rows]

    # With small shapes every lane can miss two rare moves in a row, which log loss punishes.
    rows = np.flatnonzero((out < _MISSED).any(axis=(1, 2)))
    if len(rows):
        some = users[rows]
        weight = out[rows, :1].sum(axis=2, keepdims=True) * (_MEAN_CHAIN_WEIGHT / NARROW)
        out[rows] += weight * mean_chain(some.mixing, some.start, horizons)
    return out


def mean_chain(mixing: Mixing, start: Floats, horizons: Floats) -> Floats:
    """Unnormalised (users, horizons, states), with every spread taken as zero."""
    out, probes = np.zeros((len(start), len(horizons), start.shape[1])), np.empty((0, NARROW))
    emphasis, rows = np.zeros(out.shape[1:]), np.arange(len(out))
    sums = zero_lanes(emphasis.size, dtype=probes.dtype)
    tally = Tally(out, np.empty(0), emphasis, probes, sums, rows, NARROW, 1.0)
    _run(mixing, start, horizons, _batches(mixing, 1, np.float64), tally)
    return out


def _least_draws(users: Users) -> Floats:
    """A Gamma with a shape under 1 / draws fits in one stratum: a bias that no gauge can see."""
    if not users.mixing.graph.continuous:
        return np.zeros(len(users.key))
    return np.minimum(users.mixing.spread.max(axis=1), 8 / users.tolerance)


def _drawn(users: Users, net: Array, seed: int) -> Batches:
    mixing, (edges, draws) = users.mixing, net.shape
    table, strata = strata_table(draws), empty_lanes(edges, draws // WIDE, dtype=np.float32)
    for rows, factors in _batches(mixing, draws // WIDE, np.float32):
        own = mixing.mean[rows], mixing.spread[rows], bool(mixing.graph.continuous)
        draw_factors(*own, users.key[rows], np.uint64(seed), table, net, strata, factors)
        yield rows, factors


def _batches(mixing: Mixing, blocks: int, dtype: type) -> Batches:
    """Slices of the users, each with room for its factors. They share one buffer."""
    users, edges = mixing.mean.shape
    size = max(1, _BATCH_BYTES // max(1, empty_lanes(edges, blocks, dtype=dtype).nbytes))
    factors = empty_lanes(min(size, users), edges, blocks, dtype=dtype)
    factors.fill(1)
    for first in range(0, users, size):
        yield slice(first, first + size), factors[: users - first]


def _run(mixing: Mixing, start: Floats, horizons: Floats, batches: Batches, tally: Tally) -> None:
    """Advance each batch's chains, in the precision of the tally's lanes."""
    graph, states, dtype = mixing.graph, start.shape[1], tally.sums.dtype
    moves = list_moves(graph)
    advance = span_chains if graph.continuous else step_chains
    vectors = 2 + len(horizons) + 2 * states if graph.continuous else 2
    chain = empty_lanes(len(moves.edge), dtype=dtype)
    work = empty_lanes(vectors * states, dtype=dtype)
    for rows, factors in batches:
        problem = mixing.mean[rows], factors, start[rows], horizons
        own = tally._replace(rows=tally.rows[rows])
        if graph.continuous and states == len(graph.edges) == 2 and dtype == np.float32:
            span_two_states(*problem, own)
        else:
            advance(moves, *problem, chain, work, own)
