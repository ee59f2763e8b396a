"""The renewal family's future: its distribution, and draws from it."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.kernels.hashing import GOLDEN, mix, uniform_at
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import WIDE, exp_and_expm1, filled, load, store, zero_lanes

# Taken off a spell's probability, it keeps arithmetic clear of the slow subnormal numbers.
_DUST = 1e-25
REACH = 40.0
"""The bound on the logarithm of a factor, so that a product of two is finite in float32."""
_LARGEST = math.exp(REACH)


class Chain(NamedTuple):
    """What all users share. State i has the sticks from `bounds[i]` up to `bounds[i + 1]`."""

    bounds: Ints
    target: Ints
    """(sticks,)"""
    last: Ints
    """(states,) the target that takes what the sticks leave."""
    duration: Floats
    """(durations, sticks) float32 factors on the odds."""
    anniversary: Floats
    """(kinds, sticks) float32 factors on the odds."""
    age: Floats
    """(ages, sticks) log odds."""
    season: Floats
    """(periods, sticks) log odds."""
    fade: Floats
    """(steps,)"""
    kind: Ints
    """(periods, durations): the kind of anniversary that a spell of that length has then."""
    level: Ints
    """(kinds,) 0 for no anniversary, 1 for a short cycle's and 2 for a yearly one."""


class Starts(NamedTuple):
    """Each user at horizon 1."""

    state: Ints
    duration: Ints
    """Zero if the spell's start is unknown, and then it stays so."""
    age: Ints
    period: Ints
    """As a row of the chain's tables."""
    odds: Floats
    """(sticks, 6, users) log odds: lasting and fading ones in the current spell, the same in later
    spells, and those added on anniversaries of levels 1 and 2."""


class Workspace(NamedTuple):
    """The arrays of up to WIDE users, who lie side by side in the last axis."""

    odds: Floats
    """(sticks, 4): the last four of `Starts.odds`."""
    anniversary: Floats
    """(kinds, sticks) factors."""
    members: Floats
    """(periods,): 1 for the users who begin in that one of `periods`, and 0 for the rest."""
    periods: Ints
    """Each that a user begins in, without lanes."""
    own: Floats
    """(sticks,): this step's factors that do not depend on when a spell began."""
    due: Floats
    """(sticks,): the same, for a spell that some user has an anniversary of."""
    spells: Floats
    """(states, steps): the probability of being in the spell that began at each step."""
    flows: Floats
    """(states,): that of moving from one state to each."""
    entering: Floats
    """(states,): that of beginning a spell in this step."""
    staying: Floats
    """(states,): that of going on with one."""


@inline_kernel
def _odds(chain: Chain, starts: Starts, user: int, stick: int, step: int, duration: int) -> float:
    """A stick's odds for one user. A spell no longer than `step` began after `as_of`."""
    period, later = starts.period[user] + step, 2 * (0 < duration <= step)
    kind = chain.kind[period, duration]
    logarithm = (
        starts.odds[stick, later, user]
        + starts.odds[stick, later + 1, user] * chain.fade[step]
        + chain.age[min(starts.age[user] + step, len(chain.age) - 1), stick]
        + chain.season[period, stick]
    )
    if kind:
        logarithm += starts.odds[stick, 3 + chain.level[kind], user]
    return math.exp(logarithm) * chain.duration[duration, stick] * chain.anniversary[kind, stick]


@inline_kernel
def _gather(chain: Chain, starts: Starts, users: Ints, work: Workspace) -> int:
    """Prepare for users in the order of their periods, and return how many periods those are."""
    sticks, count = len(chain.target), 0
    for lane, user in enumerate(users):
        if not count or starts.period[user] != work.periods[count - 1]:
            store(work.members, count, 0.0)
            work.periods[count] = starts.period[user]
            count += 1
        work.members[count - 1, lane] = 1
    for stick in range(sticks):
        for row in range(4):
            for lane in range(len(users)):
                work.odds[stick, row, lane] = starts.odds[stick, 2 + row, np.uint64(users[lane])]
        short = exp_and_expm1(load(work.odds, 4 * stick + 2))[0]
        yearly = exp_and_expm1(load(work.odds, 4 * stick + 3))[0]
        for kind, level in enumerate(chain.level):
            own = filled(work.odds, 1.0) if level == 0 else short if level == 1 else yearly
            store(work.anniversary, kind * sticks + stick, own * chain.anniversary[kind, stick])
    return count


@inline_kernel
def _fill_own(chain: Chain, starts: Starts, users: Ints, step: int, work: Workspace) -> None:
    for lane, user in enumerate(users):
        age = np.uint64(min(starts.age[user] + step, len(chain.age) - 1))
        period = np.uint64(starts.period[user] + step)
        for stick in range(len(chain.target)):
            work.own[stick, lane] = chain.age[age, stick] + chain.season[period, stick]
    for stick in range(len(chain.target)):
        history = load(work.odds, 4 * stick) + load(work.odds, 4 * stick + 1) * chain.fade[step]
        store(work.own, stick, exp_and_expm1(load(work.own, stick) + history)[0])


@inline_kernel
def _fill_due(
    chain: Chain, work: Workspace, periods: int, state: int, step: int, spent: int
) -> None:
    sticks = len(chain.target)
    for stick in range(chain.bounds[state], chain.bounds[state + 1]):
        factor = filled(work.due, 0.0)
        for index in range(periods):
            kind = chain.kind[work.periods[index] + step, spent]
            factor += load(work.members, index) * load(work.anniversary, kind * sticks + stick)
        store(work.due, stick, min(load(work.own, stick) * factor, _LARGEST))


@inline_kernel
def _age_spells(chain: Chain, work: Workspace, periods: int, state: int, step: int) -> None:
    """Take a step with the spells in one state that began after `as_of`."""
    size, steps = work.spells.shape[:2]
    sticks = range(np.uint64(chain.bounds[state]), np.uint64(chain.bounds[state + 1]))
    for target in range(size):
        store(work.flows, target, 0.0)
    staying = filled(work.flows, 0.0)
    for began in range(step):
        duration, kinds = np.uint64(step - began), 0
        for index in range(periods):
            kinds |= chain.kind[np.uint64(work.periods[index] + step), duration]
        if kinds:
            _fill_due(chain, work, periods, state, step, step - began)
        own = work.due if kinds else work.own
        rest = load(work.spells, state * steps + began)
        store(work.flows, state, 0.0)
        for stick in sticks:
            odds, target = load(own, stick) * chain.duration[duration, stick], chain.target[stick]
            rest /= 1 + odds
            store(work.flows, target, load(work.flows, target) + rest * odds)
        store(work.flows, chain.last[state], load(work.flows, chain.last[state]) + rest)
        kept = load(work.flows, state)
        store(work.spells, state * steps + began, max(kept - _DUST, 0.0))
        staying += kept
    store(work.staying, state, staying)
    store(work.flows, state, 0.0)
    for target in range(size):
        store(work.entering, target, load(work.entering, target) + load(work.flows, target))


def new_workspace(chain: Chain, steps: int) -> Workspace:
    sticks, size = len(chain.target), len(chain.last)

    lanes = partial(zero_lanes, dtype=np.float32)
    by_stick = lanes(sticks, 4), lanes(len(chain.level), sticks)
    by_state = lanes(size, steps), lanes(size), lanes(size), lanes(size)
    starts = lanes(WIDE), np.zeros(WIDE, np.int64)
    return Workspace(*by_stick, *starts, lanes(sticks), lanes(sticks), *by_state)


@kernel
def propagate_spells(
    chain: Chain, starts: Starts, order: Ints, final: Bools, work: Workspace, out: Floats
) -> None:
    """Fill `out` (users, steps, states) by summing over the start of each state's latest spell.

    `order` sorts the users by period.
    """
    _, steps, size = out.shape
    unmoved = np.empty(WIDE)
    for base in range(0, len(order), WIDE):
        users = order[base : base + WIDE]
        periods = _gather(chain, starts, users, work)
        for lane in range(WIDE):
            unmoved[lane] = 1.0
        for state in range(size):
            store(work.staying, state, 0.0)
            store(work.entering, state, 0.0)
        for step in range(steps):
            for state in range(size):
                store(work.staying, state, load(work.staying, state) + load(work.entering, state))
                store(work.entering, state, 0.0)
            # The current spell has its own state and length in each lane.
            for lane, user in enumerate(users):
                state, rest = starts.state[user], unmoved[lane]
                if not final[state]:
                    duration = starts.duration[user] + step * (starts.duration[user] > 0)
                    unmoved[lane] = 0.0
                    for stick in range(chain.bounds[state], chain.bounds[state + 1]):
                        odds = _odds(chain, starts, user, stick, step, duration)
                        rest /= 1 + odds
                        if chain.target[stick] == state:
                            unmoved[lane] = rest * odds
                        else:
                            work.entering[chain.target[stick], lane] = rest * odds
                    if chain.last[state] == state:
                        unmoved[lane] = rest
                    else:
                        work.entering[chain.last[state], lane] = rest
            _fill_own(chain, starts, users, step, work)
            for state in range(size):
                if not final[state]:
                    _age_spells(chain, work, periods, state, step)
            for state in range(size):
                store(work.spells, state * steps + step, load(work.entering, state))
            for lane, user in enumerate(users):
                total = 0.0
                for state in range(size):
                    chance = unmoved[lane] * (state == starts.state[user])
                    chance += work.staying[state, lane] + work.entering[state, lane]
                    out[user, step, state] = chance
                    total += chance
                # Single precision leaves the sum a little off.
                for state in range(size):
                    out[user, step, state] /= total


@kernel
def simulate_spells(chain: Chain, starts: Starts, keys: Keys, seed: np.uint64, out: Ints) -> None:
    """Fill `out` (users, steps) with a future each."""
    for user in range(len(out)):
        state, duration = starts.state[user], starts.duration[user]
        stream = mix(keys[user] ^ mix(seed + GOLDEN))
        for step in range(out.shape[1]):
            target = chain.last[state]
            for stick in range(chain.bounds[state], chain.bounds[state + 1]):
                odds = _odds(chain, starts, user, stick, step, duration)
                stream += GOLDEN
                if uniform_at(stream, 0) * (1 + odds) < odds:
                    target = chain.target[stick]
                    break
            state, duration = target, duration + (duration > 0) if target == state else 1
            out[user, step] = state
