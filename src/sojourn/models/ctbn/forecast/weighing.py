"""Forecasts on a small joint space, by importance sampling of each user's own rates.

Rates are drawn from the gammas that the user's expected statistics would give, had they been seen,
and each draw is weighed by the exact chance of the evidence. For whole paths those gammas are the
posterior, and the weights are equal.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Keys
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.joint.lanes import Draws, Vectors, Weighed, weigh_users
from sojourn.kernels.lanes import WIDE, empty_lanes
from sojourn.kernels.mixture.strata import draw_factors
from sojourn.models.ctbn.completion import is_whole, last_states
from sojourn.models.ctbn.exact import joint_number, lay_out_space, smooth
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.targets import Targets
from sojourn.models.mixture.prediction.strata import digital_net, strata_table

_LARGEST_NET, _BATCH_BYTES, _SEED_STEP = 2048, 2**21, 2**32


class Averaged(NamedTuple):
    chances: Floats
    """(users, times, events)"""
    error: Floats
    """(users,) the largest of those, were the draws independent. Strata make it less."""
    evenness: Floats
    """(users,) the effective share of the draws, given their weights; NaN if they failed."""


def weigh_draws(
    model: NetworkModel,
    seen: Observations,
    key: Keys,
    targets: Targets,
    draws: int,
    seed: int,
) -> Averaged:
    """`draws` is at least `WIDE`, and is rounded up."""
    network = model.network
    tallies, hidden = network.tally(seen, each=True), ~is_whole(seen, len(network.variables))
    known = np.where(hidden, -1, joint_number(network, last_states(seen, len(network.variables))))
    times, holds = targets.times, np.ascontiguousarray(targets.holds(network).T, np.bool_)
    if hidden.any():
        tallies[hidden] = smooth(network, seen.select(hidden), each=True).statistics
    mean, spread = model.personal(tallies)
    cells = np.flatnonzero((network.rates > 0) & (model.spread > 0))
    edge = np.full(len(network.rates), -1)
    edge[cells] = np.arange(len(cells))
    # The draws already lean on these, so the weights must not count them again.
    counts, expected = (
        (it[:, cells] * hidden[:, None]).astype(np.float32)
        for it in (tallies, mean * tallies[:, network.diagonal])
    )
    own = [np.ascontiguousarray(it[:, cells]) for it in (mean, spread)]

    size = min(1 << (draws - 1).bit_length(), _LARGEST_NET)
    nets, blocks = -(-draws // size), size // WIDE
    table, (net, _) = strata_table(size), digital_net(len(cells), size)
    (space, step), joint = lay_out_space(network), network.joint_size
    rows = len(edge), *[joint] * 4
    vectors = Vectors(*(empty_lanes(it, dtype=np.float32) for it in rows))
    each = 4 * len(cells) * size + 8 * (nets + blocks) * len(times) * (joint + len(holds))
    batch = min(max(1, _BATCH_BYTES // each), len(key))
    strata = empty_lanes(len(cells), blocks, dtype=np.float32)
    room = empty_lanes(batch, len(cells), blocks, dtype=np.float32)

    def weigh(users: slice, number: int) -> Weighed:
        count, word = len(key[users]), np.uint64((seed + number * _SEED_STEP) % 2**64)
        factors = room[:count]
        draw_factors(
            own[0][users], own[1][users], True, key[users], word, table, net, strata, factors
        )
        flat = factors.reshape(count, len(cells), size)
        log_weight = np.einsum("ue,ued->ud", expected[users], flat)
        if counts[users].any():
            log_weight -= np.einsum("ue,ued->ud", counts[users], np.log(flat))
        top = log_weight.max(axis=1, keepdims=True)
        weight = np.exp(log_weight - top).reshape(count, blocks, WIDE)
        shapes = (), (), (len(times), joint), (len(times), len(holds))
        out = Weighed(*(np.empty((count, blocks, *it)) for it in shapes))
        drawn = Draws(mean[users], edge, network.diagonal, factors, weight)
        weigh_users(
            space, drawn, seen.select(users), known[users], times, holds, step, vectors, out
        )
        return out._replace(log_scale=out.log_scale + top)

    def average(users: slice) -> Averaged:
        _, squares, belief, variance = _pooled([_pooled([weigh(users, it)]) for it in range(nets)])
        error = np.sqrt(variance.max(axis=(1, 2, 3)))
        return Averaged(belief[:, 0] @ holds.T, error, 1 / (squares[:, 0] * nets * size))

    parts = [average(slice(first, first + batch)) for first in range(0, len(key), batch)]
    return Averaged(*map(np.concatenate, zip(*parts, strict=True)))


def _pooled(parts: list[Weighed]) -> Weighed:
    """All their blocks as one."""
    log_scale, squares, belief, variance = map(np.hstack, zip(*parts, strict=True))
    top = log_scale.max(axis=1, keepdims=True)
    total = np.exp(log_scale - top).sum(axis=1, keepdims=True)
    share = np.exp(log_scale - top) / total
    return Weighed(
        top + np.log(total),
        (share**2 * squares).sum(axis=1, keepdims=True),
        np.einsum("ub,ubtj->utj", share, belief)[:, None],
        np.einsum("ub,ubte->ute", share**2, variance)[:, None],
    )
