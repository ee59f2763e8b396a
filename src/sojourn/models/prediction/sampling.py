"""Θ-sampling (Algorithm 1), and the plain chain as its case of a single, exact draw.

Drawing chains and running them are separate steps, so any quantity that is known for a plain chain
can be averaged over the same draws.
"""

from collections.abc import Iterator

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.kernels.chains import span_chains, span_two_states, step_chains
from sojourn.kernels.lanes import NARROW, WIDE, empty_lanes
from sojourn.kernels.strata import draw_factors
from sojourn.models.mixing import Mixing
from sojourn.models.prediction.strata import digital_net, strata_table
from sojourn.models.prediction.topology import list_moves

Batches = Iterator[tuple[slice, Floats]]

# Draws are used while they are still in the processor's cache.
_BATCH_BYTES = 2**19
_MANY_DRAWS, _MOST_DRAWS, _MOST_STRATA = 256, 2048, 2**20
_MEAN_CHAIN_WEIGHT = 1e-4


def draws_needed(mixing: Mixing) -> Ints:
    """(users,) powers of two that hold the root mean squared error to about 0.004 or less.

    A small shape puts all of an edge's effect in a few strata, so the error grows with the mean
    of one over the shapes. A net covers few edges better than many. Large graphs divide their
    error among more states, and the very largest get a lower cap, for the sake of memory.
    """
    mean, spread = mixing.mean, mixing.spread
    edges = max(mean.shape[1], 1)
    side = 1.0 * (mean > 0) if mixing.graph.continuous else np.minimum(mean, 1 - mean)
    skew = np.einsum("ij->i", (side > 0) * spread / (side + spread / 50 + 1e-300)) / edges
    skew /= 1.5 if edges <= 8 else np.clip(edges / 100, 1, 3)
    most = np.clip(_MOST_STRATA // edges, _MANY_DRAWS, _MOST_DRAWS) // WIDE
    doublings = np.minimum(np.ceil(np.log2(np.maximum(skew, 1))), np.floor(np.log2(most)))
    return WIDE << doublings.astype(np.int64)


def sampled(
    mixing: Mixing, start: Floats, horizons: Floats, key: Keys, seed: int, draws: int
) -> Floats:
    """Unnormalised (users, horizons, states). `draws` is a power of two, and at least WIDE."""
    out = _run(mixing, start, horizons, _drawn(mixing, key, seed, draws), np.float32)
    if draws >= _MANY_DRAWS:
        # With small shapes every lane can miss two rare moves in a row, which log loss punishes.
        out += mean_chain(mixing, start, horizons) * (_MEAN_CHAIN_WEIGHT * draws / NARROW)
    if not mixing.graph.continuous and 1 in horizons:
        # One step is linear in each stick, so the mean chain gives it exactly.
        out[:, horizons == 1] = mean_chain(mixing, start, np.ones(1))
    return out


def mean_chain(mixing: Mixing, start: Floats, horizons: Floats) -> Floats:
    """Unnormalised (users, horizons, states), with every spread taken as zero."""
    return _run(mixing, start, horizons, _undrawn(mixing), np.float64)


def _batches(mixing: Mixing, blocks: int, dtype: type) -> Batches:
    """Slices of the users, each with room for its factors. They share one buffer."""
    users, edges = mixing.mean.shape
    size = max(1, _BATCH_BYTES // max(1, empty_lanes(edges, blocks, dtype=dtype).nbytes))
    factors = empty_lanes(min(size, users), edges, blocks, dtype=dtype)
    factors.fill(1)
    for first in range(0, users, size):
        yield slice(first, first + size), factors[: users - first]


def _undrawn(mixing: Mixing) -> Batches:
    return _batches(mixing, 1, np.float64)


def _drawn(mixing: Mixing, key: Keys, seed: int, draws: int) -> Batches:
    edges, continuous = len(mixing.graph.edges), bool(mixing.graph.continuous)
    table, net = strata_table(draws), digital_net(edges, draws)
    strata = empty_lanes(edges, draws // WIDE, dtype=np.float32)
    for rows, factors in _batches(mixing, draws // WIDE, np.float32):
        mean, spread = mixing.mean[rows], mixing.spread[rows]
        draw_factors(
            mean, spread, continuous, key[rows], np.uint64(seed), table, net, strata, factors
        )
        yield rows, factors


def _run(mixing: Mixing, start: Floats, horizons: Floats, batches: Batches, dtype: type) -> Floats:
    graph, states = mixing.graph, start.shape[1]
    out = np.zeros((len(start), len(horizons), states))
    if graph.continuous and states == len(graph.edges) == 2 and dtype is np.float32:
        for rows, factors in batches:
            span_two_states(mixing.mean[rows], factors, start[rows], horizons, out[rows])
        return out
    moves = list_moves(graph)
    advance = span_chains if graph.continuous else step_chains
    vectors = 2 + len(horizons) + 2 * states if graph.continuous else 2
    chain = empty_lanes(len(moves.edge), dtype=dtype)
    work = empty_lanes(vectors * states, dtype=dtype)
    for rows, factors in batches:
        advance(moves, mixing.mean[rows], factors, start[rows], horizons, chain, work, out[rows])
    return out
