"""The state distribution of plain Markov chains, one to a lane, averaged over each user's lanes.

Each lane is one draw of a user's chain, and a block is one SIMD value of draws. `factors` is
(users, edges, blocks, lanes), and multiplies the rate, or the odds, of `mean` (users, edges). Its
precision is that of the arithmetic. `start` is (users, states). Results go to the `tally`.

`chain` and `work` are scratch space. A vector is a row of `work` for each state, and a matrix is a
vector for each state. Both are passed around as the index of their first row.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import Lanes, exp_and_expm1, filled, lane_max, load, store
from sojourn.kernels.mixture.moves import Moves
from sojourn.kernels.mixture.tally import Tally, add_chance, finish_user

# A cap on the expected number of jumps, which keeps the count of squarings finite.
_MOST_JUMPS = 1e200
# These keep a dying state clear of subnormal numbers, which some processors are slow at.
_TINY_FLOAT32 = 1e-25
_TINY_FLOAT64 = 1e-150
# The terms of the exponential's series that a short span needs in each precision.
_TERMS_FLOAT32 = 4
_TERMS_FLOAT64 = 9


@inline_kernel
def _inflow(
    moves: Moves, chain: Floats, work: Floats, vector: int, state: int, total: Lanes
) -> Lanes:
    """Return `total`, plus what one step of the chain brings to `state` from `vector`."""
    for place in range(np.uint64(moves.entering[state]), np.uint64(moves.entering[state + 1])):
        move = np.uint64(moves.by_target[place])
        total += load(chain, move) * load(work, vector + moves.source[move])
    return total


@kernel
def step_chains(
    moves: Moves,
    mean: Floats,
    factors: Floats,
    start: Floats,
    horizons: Floats,
    chain: Floats,
    work: Floats,
    tally: Tally,
) -> None:
    """Advance in discrete time. `chain` has a row of lanes per move, and `work` two per state."""
    users, edges, blocks, _ = factors.shape
    states = start.shape[1]
    tiny = filled(work, _TINY_FLOAT32 if work.itemsize == 4 else _TINY_FLOAT64)
    for user in range(users):
        for block in range(blocks):
            stick = filled(work, 1.0)
            for move in range(len(moves.edge)):
                edge = moves.edge[move]
                if edge < 0:
                    store(chain, move, stick + tiny)
                    stick = filled(work, 1.0)
                    continue
                share = mean[user, edge]
                taken = load(factors, (user * edges + edge) * blocks + block) * share
                stick /= taken + (1 - share)
                store(chain, move, stick * taken + tiny)
                stick = stick * (1 - share) + tiny

            for state in range(states):
                store(work, state, start[user, state])
            now, later = 0, states
            period = 0
            for horizon in range(len(horizons)):
                while period < horizons[horizon]:
                    for state in range(states):
                        store(work, later + state, _inflow(moves, chain, work, now, state, tiny))
                    now, later = later, now
                    period += 1
                for state in range(states):
                    add_chance(tally, horizon, state, load(work, now + state))
        finish_user(tally, user)


@inline_kernel
def _normalise(work: Floats, source: int, target: int, states: int) -> None:
    """Copy the vector `source` to `target`, scaled to sum to 1.

    Rounding in a row's sum would otherwise double with every squaring.
    """
    total = load(work, source)
    for state in range(1, states):
        total += load(work, source + state)
    scale = 1 / total
    for state in range(states):
        store(work, target + state, load(work, source + state) * scale)


@inline_kernel
def _multiply(work: Floats, vector: int, matrix: int, target: int, states: int) -> None:
    """Set `target` to the normalised `vector @ matrix`, using the first vector as scratch."""
    for column in range(states):
        total = load(work, vector) * load(work, matrix + column)
        for row in range(1, states):
            total += load(work, vector + row) * load(work, matrix + row * states + column)
        store(work, column, total)
    _normalise(work, 0, target, states)


@inline_kernel
def _short_span(moves: Moves, chain: Floats, work: Floats, vector: int, span: float) -> None:
    """Advance a vector in place by Horner's rule. No term is negative, so nothing cancels."""
    states = len(moves.leaving) - 1
    now, later = vector, 0
    terms = _TERMS_FLOAT32 if work.itemsize == 4 else _TERMS_FLOAT64
    for term in range(terms, 0, -1):
        weight = span / term
        for state in range(states):
            inflow = _inflow(moves, chain, work, now, state, filled(work, 0.0))
            store(work, later + state, load(work, vector + state) + inflow * weight)
        now, later = later, states - later
    _normalise(work, now, vector, states)


@kernel
def span_chains(
    moves: Moves,
    mean: Floats,
    factors: Floats,
    start: Floats,
    horizons: Floats,
    chain: Floats,
    work: Floats,
    tally: Tally,
) -> None:
    """Advance in continuous time, by scaling and squaring. All horizons share the squares.

    `chain` has a row of lanes per move. `work` has rows for two spare vectors, one per horizon and
    two matrices.
    """
    users, edges, blocks, _ = factors.shape
    states = start.shape[1]
    horizon_count = len(horizons)
    longest = max(horizons[-1], 1e-300)
    steps = np.empty(horizon_count)
    for user in range(users):
        # Rates are relative to the fastest, so that float32 holds them in any unit of time.
        unit = 1e-300
        for edge in range(edges):
            unit = max(unit, mean[user, edge])
        for block in range(blocks):
            for state in range(states):
                store(work, state, 0.0)
            fastest = filled(work, 0.0)
            for move in range(len(moves.edge)):
                edge, state = moves.edge[move], moves.source[move]
                if edge >= 0:
                    rate = load(factors, (user * edges + edge) * blocks + block)
                    store(chain, move, rate * (mean[user, edge] / unit))
                    store(work, state, load(work, state) + load(chain, move))
                    fastest = max(fastest, load(work, state))
            # Uniformise: pad each state's rate up to the fastest with a jump to itself.
            bound = lane_max(fastest)
            for move in range(len(moves.edge)):
                if moves.edge[move] < 0:
                    store(chain, move, bound - load(work, moves.source[move]))

            # A step is short enough that at most a sixteenth of a jump is expected in it.
            span = min(unit * longest, _MOST_JUMPS)
            squarings = max(math.frexp(16 * span * bound)[1], 0)
            total_steps = math.ldexp(1.0, squarings)
            power, spare = (2 + horizon_count) * states, (2 + horizon_count + states) * states
            # The start covers each horizon's odd part of a step, and the identity a whole one.
            for row in range(horizon_count + states):
                vector = (2 + row) * states
                fraction = 1.0
                if row < horizon_count:
                    exact_steps = horizons[row] / longest * total_steps
                    steps[row] = np.floor(exact_steps)
                    fraction = exact_steps - steps[row]
                for state in range(states):
                    if row < horizon_count:
                        mass = start[user, state]
                    else:
                        mass = 1.0 if state == row - horizon_count else 0.0
                    store(work, vector + state, mass)
                if fraction > 0:
                    _short_span(moves, chain, work, vector, fraction * span / total_steps)

            # Applying a matrix up to four times costs less than squaring it twice more.
            for squarings_left in range(max(squarings - 2, 0), -1, -1):
                for horizon in range(horizon_count):
                    half = np.floor(steps[horizon] / 2) if squarings_left else 0.0
                    vector = (2 + horizon) * states
                    for _ in range(int(steps[horizon] - 2 * half)):
                        _multiply(work, vector, power, vector, states)
                    steps[horizon] = half
                if squarings_left:
                    for row in range(states):
                        _multiply(work, power + row * states, power, spare + row * states, states)
                    power, spare = spare, power
            for horizon in range(horizon_count):
                for state in range(states):
                    add_chance(tally, horizon, state, load(work, (2 + horizon) * states + state))
        finish_user(tally, user)


@kernel
def span_two_states(
    mean: Floats, factors: Floats, start: Floats, horizons: Floats, tally: Tally
) -> None:
    """Advance two states that lead to each other in closed form: continuous time, float32."""
    users, _, blocks, _ = factors.shape
    for user in range(users):
        unit = max(mean[user, 0], mean[user, 1], 1e-300)
        for block in range(blocks):
            forth = load(factors, 2 * user * blocks + block) * (mean[user, 0] / unit)
            back = load(factors, (2 * user + 1) * blocks + block) * (mean[user, 1] / unit)
            rate = forth + back
            scale = 1 / max(rate, 1e-37)
            stationary_0, stationary_1 = back * scale, forth * scale
            for horizon in range(len(horizons)):
                decay, decay_minus_1 = exp_and_expm1(rate * -min(unit * horizons[horizon], 1e30))
                add_chance(tally, horizon, 0, decay * start[user, 0] - decay_minus_1 * stationary_0)
                add_chance(tally, horizon, 1, decay * start[user, 1] - decay_minus_1 * stationary_1)
        finish_user(tally, user)
