"""Θ-sampling (Algorithm 1) to a tolerance, and the plain chain as its case of one exact draw."""

from collections.abc import Iterator

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.chains import span_chains, span_two_states, step_chains
from sojourn.kernels.lanes import NARROW, WIDE, empty_lanes
from sojourn.kernels.strata import draw_factors
from sojourn.kernels.tally import Tally
from sojourn.models.mixing import Mixing
from sojourn.models.prediction.strata import digital_net, strata_table
from sojourn.models.prediction.topology import list_moves
from sojourn.models.prediction.users import Users

Batches = Iterator[tuple[slice, Floats]]

# Draws are used while they are still in the processor's cache.
_BATCH_BYTES = 2**19
_LARGEST_NET, _MOST_STRATA = 2048, 2**20
_SEED_STEP = 2**32
_MEAN_CHAIN_WEIGHT = 1e-4


def sampled(users: Users, horizons: Floats, emphasis: Floats, seed: int) -> Floats:
    """Unnormalised (users, horizons, states), on as many draws as each user needs.

    The squared error that must meet the tolerance is weighted by `emphasis` (horizons, states).
    """
    edges = max(len(users.mixing.graph.edges), 1)
    largest = min(_LARGEST_NET, 1 << max(_MOST_STRATA // edges, 4 * WIDE).bit_length() - 1)
    out, noise = _round(users, horizons, emphasis, seed, WIDE)
    draws, total, allowed = WIDE, float(WIDE), users.tolerance**2
    least = np.minimum(_least_draws(users), largest)
    rows = np.flatnonzero((noise > allowed * total**2) | (draws < least))
    while len(rows):
        # Rounds are independent. A larger net is more than proportionally precise, so counts more.
        draws, seed = min(2 * draws, largest), (seed + _SEED_STEP) % 2**64
        more, own = _round(users[rows], horizons, emphasis, seed, draws)
        weight = np.sqrt(draws / WIDE)
        out[rows] += weight * more
        noise[rows] += weight**2 * own
        total += weight * draws
        rows = rows[(noise[rows] > allowed[rows] * total**2) | (draws < least[rows])]

    # With small shapes every lane can miss two rare moves in a row, which log loss punishes.
    totals = np.einsum("ij->i", out[:, 0])
    rows = np.flatnonzero(out.reshape(len(out), -1).min(axis=1) < 1e-6 * totals)
    if len(rows):
        some, weight = users[rows], totals[rows, None, None] * (_MEAN_CHAIN_WEIGHT / NARROW)
        out[rows] += weight * mean_chain(some.mixing, some.start, horizons)
    return out


def mean_chain(mixing: Mixing, start: Floats, horizons: Floats) -> Floats:
    """Unnormalised (users, horizons, states), with every spread taken as zero."""
    batches, emphasis = _batches(mixing, 1, np.float64), np.zeros((len(horizons), start.shape[1]))
    return _run(mixing, start, horizons, batches, np.empty((0, NARROW)), emphasis)[0]


def _least_draws(users: Users) -> Floats:
    """A Gamma with a shape under 1 / draws fits in one stratum: a bias that no gauge can see."""
    if not users.mixing.graph.continuous:
        return np.zeros(len(users.key))
    return np.minimum(users.mixing.spread.max(axis=1), 8 / users.tolerance)


def _round(
    users: Users, horizons: Floats, emphasis: Floats, seed: int, draws: int
) -> tuple[Floats, Floats]:
    """Sums over one net, and the weighted squared error of each user's."""
    mixing, edges = users.mixing, len(users.mixing.graph.edges)
    table, (net, probes) = strata_table(draws), digital_net(edges, draws)
    strata = empty_lanes(edges, draws // WIDE, dtype=np.float32)

    def drawn() -> Batches:
        for rows, factors in _batches(mixing, draws // WIDE, np.float32):
            own = mixing.mean[rows], mixing.spread[rows], bool(mixing.graph.continuous)
            draw_factors(*own, users.key[rows], np.uint64(seed), table, net, strata, factors)
            yield rows, factors

    return _run(mixing, users.start, horizons, drawn(), probes, emphasis)


def _batches(mixing: Mixing, blocks: int, dtype: type) -> Batches:
    """Slices of the users, each with room for its factors. They share one buffer."""
    users, edges = mixing.mean.shape
    size = max(1, _BATCH_BYTES // max(1, empty_lanes(edges, blocks, dtype=dtype).nbytes))
    factors = empty_lanes(min(size, users), edges, blocks, dtype=dtype)
    factors.fill(1)
    for first in range(0, users, size):
        yield slice(first, first + size), factors[: users - first]


def _run(
    mixing: Mixing,
    start: Floats,
    horizons: Floats,
    batches: Batches,
    probes: Floats,
    emphasis: Floats,
) -> tuple[Floats, Floats]:
    """The `out` and `noise` of a tally, in the precision of the probes."""
    graph, states, dtype = mixing.graph, start.shape[1], probes.dtype
    moves = list_moves(graph)
    advance = span_chains if graph.continuous else step_chains
    vectors = 2 + len(horizons) + 2 * states if graph.continuous else 2
    chain, work, sums = (
        empty_lanes(rows, dtype=dtype)
        for rows in (len(moves.edge), vectors * states, emphasis.size)
    )
    sums.fill(0)
    out, noise = np.empty((len(start), *emphasis.shape)), np.empty(len(start))
    for rows, factors in batches:
        problem = mixing.mean[rows], factors, start[rows], horizons
        tally = Tally(
            factors.shape[2] * factors.shape[3], sums, probes, emphasis, out[rows], noise[rows]
        )
        if graph.continuous and states == len(graph.edges) == 2 and dtype == np.float32:
            span_two_states(*problem, tally)
        else:
            advance(moves, *problem, chain, work, tally)
    return out, noise
