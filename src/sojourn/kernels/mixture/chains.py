"""The state distribution of plain Markov chains, one to a lane, averaged over each user's lanes.

`factors` is (users, edges, blocks, lanes), and multiplies the rate, or the odds, of `mean`. Its
precision is that of the arithmetic. Results go to the `tally`.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import Lanes, exp_and_expm1, filled, lane_max, load, store
from sojourn.kernels.mixture.moves import Moves
from sojourn.kernels.mixture.tally import Tally, add, close

# A cap on the expected number of jumps, which keeps the count of squarings finite.
_MOST_JUMPS = 1e200


@inline_kernel
def _inflow(moves: Moves, chain: Floats, work: Floats, at: int, state: int, total: Lanes) -> Lanes:
    """`total`, plus what one step of the chain brings to `state` from the vector at row `at`."""
    for place in range(np.uint64(moves.entering[state]), np.uint64(moves.entering[state + 1])):
        move = np.uint64(moves.by_target[place])
        total += load(chain, move) * load(work, at + moves.source[move])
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
    """Discrete time. `chain` has a row of lanes per move, and `work` two per state."""
    users, edges, blocks, _ = factors.shape
    states = start.shape[1]
    # Keeps a dying state clear of subnormal numbers, which some processors are slow at.
    tiny = filled(work, 1e-25 if work.itemsize == 4 else 1e-150)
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
            now, later, period = 0, states, 0
            for index in range(len(horizons)):
                while period < horizons[index]:
                    for state in range(states):
                        store(work, later + state, _inflow(moves, chain, work, now, state, tiny))
                    now, later, period = later, now, period + 1
                for state in range(states):
                    add(tally, index, state, load(work, now + state))
        close(tally, user)


@inline_kernel
def _normalise(work: Floats, source: int, target: int, states: int) -> None:
    """Rounding in a row's sum would otherwise double with every squaring."""
    total = load(work, source)
    for state in range(1, states):
        total += load(work, source + state)
    scale = 1 / total
    for state in range(states):
        store(work, target + state, load(work, source + state) * scale)


@inline_kernel
def _multiply(work: Floats, vector: int, matrix: int, target: int, states: int) -> None:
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
    for term in range(4 if work.itemsize == 4 else 9, 0, -1):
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
    """Continuous time, by scaling and squaring; all horizons share the squares.

    `chain` has a row of lanes per move. `work` has rows for two spare vectors, one per horizon and
    two matrices.
    """
    users, edges, blocks, _ = factors.shape
    states, count = start.shape[1], len(horizons)
    longest = max(horizons[-1], 1e-300)
    steps = np.empty(count)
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
            bound = lane_max(fastest)
            for move in range(len(moves.edge)):
                if moves.edge[move] < 0:
                    store(chain, move, bound - load(work, moves.source[move]))

            # A step is short enough that at most a sixteenth of a jump is expected in it.
            span = min(unit * longest, _MOST_JUMPS)
            squarings = max(math.frexp(16 * span * bound)[1], 0)
            whole = math.ldexp(1.0, squarings)
            power, spare = (2 + count) * states, (2 + count + states) * states
            # The start covers each horizon's odd part of a step, and the identity a whole one.
            for row in range(count + states):
                vector, part = (2 + row) * states, 1.0
                if row < count:
                    exact = horizons[row] / longest * whole
                    steps[row] = np.floor(exact)
                    part = exact - steps[row]
                for state in range(states):
                    mass = start[user, state] if row < count else 1.0 * (state == row - count)
                    store(work, vector + state, mass)
                if part > 0:
                    _short_span(moves, chain, work, vector, part * span / whole)

            # Applying a matrix up to four times costs less than squaring it twice more.
            for left in range(max(squarings - 2, 0), -1, -1):
                for index in range(count):
                    half = np.floor(steps[index] / 2) if left else 0.0
                    for _ in range(int(steps[index] - 2 * half)):
                        _multiply(work, (2 + index) * states, power, (2 + index) * states, states)
                    steps[index] = half
                if left:
                    for row in range(states):
                        _multiply(work, power + row * states, power, spare + row * states, states)
                    power, spare = spare, power
            for index in range(count):
                for state in range(states):
                    add(tally, index, state, load(work, (2 + index) * states + state))
        close(tally, user)


@kernel
def span_two_states(
    mean: Floats, factors: Floats, start: Floats, horizons: Floats, tally: Tally
) -> None:
    """Continuous time in float32, for two states that lead to each other: a closed form."""
    users, _, blocks, _ = factors.shape
    for user in range(users):
        unit = max(mean[user, 0], mean[user, 1], 1e-300)
        for block in range(blocks):
            forth = load(factors, 2 * user * blocks + block) * (mean[user, 0] / unit)
            back = load(factors, (2 * user + 1) * blocks + block) * (mean[user, 1] / unit)
            rate = forth + back
            scale = 1 / max(rate, 1e-37)
            first, second = back * scale, forth * scale
            for index in range(len(horizons)):
                kept, lost = exp_and_expm1(rate * -min(unit * horizons[index], 1e30))
                add(tally, index, 0, kept * start[user, 0] - lost * first)
                add(tally, index, 1, kept * start[user, 1] - lost * second)
        close(tally, user)
