"""The exact state distribution of a mixture on a graph with no cycles but stays.

No state is entered twice, so the time spent in each is independent of the path that led there, and
arrivals follow from convolutions taken in topological `order`.

`mean` and `spread` are (users, edges), as in `Mixing`, and `start` is (users, states).
"""

import math

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import NARROW, filled, lane_sum, load, store
from sojourn.kernels.mixture.moves import Moves

TOLERANCE = 1e-5
"""The largest estimated error that is accepted in continuous time."""

# Smaller terms are dropped, before their products turn subnormal and slow.
_NEGLIGIBLE = 1e-150
# Below this, three terms of a series replace the logarithm.
_SERIES_LIMIT = 1e-4


@kernel
def step_acyclic(
    moves: Moves,
    order: Ints,
    mean: Floats,
    spread: Floats,
    start: Floats,
    horizons: Floats,
    out: Floats,
) -> None:
    """Fill `out` (users, horizons, states) in discrete time, by the paper's Proposition 1."""
    states = len(order)
    periods = int(horizons[-1]) + 1
    arrivals = np.empty((states, periods))
    present = np.empty(periods)
    # By time since arrival: the chance of still being there, or of having just made each move.
    response = np.empty((states + 1, periods))
    for user in range(len(start)):
        for state in range(states):
            for period in range(periods):
                arrivals[state, period] = 0.0
            arrivals[state, 0] = start[user, state]
        for state in order:
            first, last = moves.leaving[state], moves.leaving[state + 1]
            if last - first == 1 and moves.target[first] == state:
                # The state is absorbing, so it keeps all arrivals.
                total = 0.0
                for period in range(periods):
                    total += arrivals[state, period]
                    present[period] = total
            else:
                staying = 1.0
                for period in range(periods):
                    response[last - first, period] = staying
                    present[period] = 0.0
                    stick, staying = staying, 0.0
                    for move in range(first, last):
                        edge, target = moves.edge[move], moves.target[move]
                        taken = stick
                        if edge >= 0:
                            # Each stay so far passed the earlier sticks and took the stay's stick.
                            share = mean[user, edge]
                            evidence = period * spread[user, edge] * (target <= state)
                            stick /= 1 + evidence
                            taken = stick * (share + evidence * (target == state))
                            stick *= 1 - share + evidence * (target < state)
                        response[move - first, period] = taken
                        if target == state and taken > _NEGLIGIBLE:
                            staying = taken
                _add_convolution(arrivals[state], response[last - first], present)
                for move in range(first, last):
                    if moves.target[move] != state:
                        later = arrivals[moves.target[move], 1:]
                        _add_convolution(arrivals[state], response[move - first], later)
            for horizon in range(len(horizons)):
                out[user, horizon, state] = present[int(horizons[horizon])]


@inline_kernel
def _add_convolution(arrivals: Floats, response: Floats, total: Floats) -> None:
    """Add the convolution of `arrivals` and `response` to `total`."""
    for period in range(len(total)):
        mass = arrivals[period]
        if mass > _NEGLIGIBLE:
            # Unsigned indices cannot wrap around, which lets the loop vectorise.
            for age in range(np.uint64(len(total) - period)):
                total[np.uint64(period) + age] += mass * response[age]


@inline_kernel
def _weighted_sum(weights: Floats, row: int, terms: Floats, total: Floats) -> None:
    """Set `total` to the sum over i of `weights[row, i] * terms[i]`."""
    blocks = total.size // NARROW
    for block in range(blocks):
        even = odd = filled(total, 0.0)
        for term in range(0, weights.shape[1], 2):
            even += load(terms, term * blocks + block) * weights[row, np.uint64(term)]
            odd += load(terms, (term + 1) * blocks + block) * weights[row, np.uint64(term + 1)]
        store(total, block, even + odd)


@inline_kernel
def _stay_probability(
    moves: Moves, mean: Floats, spread: Floats, user: int, state: int, span: float
) -> float:
    """Return the chance of no jump out of `state` within `span`, the rates integrated out."""
    hazard = 0.0
    for move in range(moves.leaving[state], moves.leaving[state + 1]):
        edge = moves.edge[move]
        if edge >= 0:
            jumps = mean[user, edge] * span
            scaled = jumps * spread[user, edge]
            # This is log1p(scaled) / spread to 12 digits, at a third of the cost, and has a limit.
            if scaled > _SERIES_LIMIT:
                hazard += math.log(1 + scaled) / spread[user, edge]
            else:
                hazard += jumps * (1 - scaled * (1 / 2 - scaled * (1 / 3)))
    return max(math.exp(-hazard), _NEGLIGIBLE)


@kernel
def span_acyclic(
    moves: Moves,
    order: Ints,
    mean: Floats,
    spread: Floats,
    start: Floats,
    horizons: Floats,
    grid: tuple[Floats, Floats, Floats],
    pace: Floats,
    wanted: Bools,
    users: Ints,
    out: Floats,
) -> None:
    """Solve in continuous time, for the listed `users` and the horizons that `wanted` marks.

    `wanted` is (users, horizons). A user's time is multiplied by their `pace`, and functions of it
    are held at the nodes of a `grid` from `chebyshev_grid`. Where that meets TOLERANCE, `out`
    (users, horizons, states) is filled and `wanted` is cleared.
    """
    times, convolution, transform = grid
    states, nodes = len(order), len(times)
    # The chance of having entered each state by each node's time.
    entered = np.empty((states, nodes))
    # The chance of having moved into a state and being still there; and its Chebyshev series.
    present, series = np.empty((1, nodes)), np.empty((states, nodes))
    staying, density, flow = np.empty(nodes), np.empty((1, nodes)), np.empty(nodes)
    operator = np.empty((nodes, nodes))
    log_end = math.log1p(times[-1])
    for user in users:
        error = 0.0
        unit = 1 / pace[user]
        for state in range(states):
            for node in range(nodes):
                entered[state, node] = start[user, state]
        for state in order:
            first, last = moves.leaving[state], moves.leaving[state + 1]
            for node in range(nodes):
                present[0, node] = entered[state, node] - start[user, state]
            if last - first > 1 and entered[state, nodes - 1] != 0:
                for node in range(nodes):
                    staying[node] = _stay_probability(
                        moves, mean, spread, user, state, times[node] * unit
                    )
                    present[0, node] += start[user, state] * (1 - staying[node])
                _weighted_sum(entered, state, convolution, operator)
                for move in range(first, last):
                    edge, target = moves.edge[move], moves.target[move]
                    if edge < 0:
                        continue
                    rate = mean[user, edge] * unit
                    fading = rate * spread[user, edge]
                    for node in range(nodes):
                        density[0, node] = staying[node] * rate / (1 + fading * times[node])
                    _weighted_sum(density, 0, operator, flow)
                    for node in range(nodes):
                        entered[target, node] += flow[node]
                        present[0, node] -= flow[node]
            _weighted_sum(present, 0, transform, flow)
            for node in range(nodes):
                series[state, node] = flow[node]
            # A series that has not died out, or exits that sum to more than 1, need more nodes.
            error = max(error, abs(flow[-1]) + abs(flow[-2]), -present[0, -1])
        if not error < TOLERANCE:
            continue

        for horizon in range(len(horizons)):
            if not wanted[user, horizon]:
                continue
            wanted[user, horizon] = False
            # `flow` is reused for the Chebyshev polynomials at the horizon.
            flow[0] = 1.0
            flow[1] = 2 * math.log1p(horizons[horizon] * pace[user]) / log_end - 1
            for node in range(2, nodes):
                flow[node] = 2 * flow[1] * flow[node - 1] - flow[node - 2]
            for state in range(states):
                moved = filled(flow, 0.0)
                for block in range(nodes // NARROW):
                    moved += load(series, state * (nodes // NARROW) + block) * load(flow, block)
                # Those who never moved have a closed form, which keeps a small chance precise.
                unmoved = start[user, state]
                if unmoved > 0:
                    unmoved *= _stay_probability(
                        moves, mean, spread, user, state, horizons[horizon]
                    )
                out[user, horizon, state] = unmoved + max(lane_sum(moved), 0.0)
