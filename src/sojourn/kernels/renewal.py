"""The renewal family: what a user's past amounts to, and their future given that."""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.kernels.hashing import GOLDEN, mix, uniform_at
from sojourn.kernels.jit import inline_kernel, kernel, vector_kernel

# Unsigned indices spare the check for negative ones, which would stop vectorisation.
_ONE = np.uint64(1)


class Past(NamedTuple):
    """Users as they stood at some cut-offs, which lie along the last axis."""

    counts: Floats
    """(sources, states, cut-offs)"""
    shares: Floats
    """(2, states, cut-offs) of recent time, with a short memory and a long one."""
    days: Floats
    """(3, cut-offs): log(1 + active days) in the last period, and with those two memories."""
    spells: Ints
    """(4, cut-offs): the state, the one before it or -1, time in it, and the number of moves."""


class Chain(NamedTuple):
    """What all users share. State i has the sticks from `bounds[i]` up to `bounds[i + 1]`."""

    bounds: Ints
    target: Ints
    """(sticks,)"""
    last: Ints
    """(states,) the target that takes what the sticks leave."""
    duration: Floats
    """(sticks, durations) factors on the odds."""
    anniversary: Floats
    """(sticks, kinds) factors on the odds."""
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
    age: Ints
    period: Ints
    """As a row of the chain's tables."""
    odds: Floats
    """(sticks, 6, users) log odds: lasting and fading ones in the current spell, the same in later
    spells, and those added on anniversaries of levels 1 and 2."""


@kernel
def recall(
    states: Ints, days: Ints, begins: Ints, cuts: Ints, source: int, memory: Floats, out: Past
) -> None:
    """Fill in the past from entry `begins[q]` to `cuts[q]` inclusive, with `cuts` ascending.

    Counts are those out of the states from `source` on.
    """
    size, logs = out.shares.shape[1], np.empty(256)
    for count in range(256):
        logs[count] = math.log1p(count)
    counts, shares = np.zeros((size, size), np.int32), np.zeros((2, size))
    entry, begin, state, previous, duration, moves, short, long = 0, -1, 0, 0, 0, 0, 0.0, 0.0
    quick, slow = memory[0], memory[1]
    for query in range(len(cuts)):
        if begins[query] != begin:
            entry = begin = begins[query]
            state, previous, duration, moves = np.int64(states[entry]).item(), -1, 1, 0
            short = long = logs[days[entry]]
            for i in range(size):
                shares[0, i] = shares[1, i] = i == state
                for j in range(size):
                    counts[i, j] = 0
        while entry < cuts[query]:
            entry += 1
            now = np.int64(states[entry]).item()
            counts[state, now] += 1
            if now != state:
                previous, state, duration, moves = state, now, 0, moves + 1
            duration += 1
            short += quick * (logs[days[entry]] - short)
            long += slow * (logs[days[entry]] - long)
            for i in range(size):
                shares[0, i] += quick * ((i == state) - shares[0, i])
                shares[1, i] += slow * ((i == state) - shares[1, i])
        for j in range(size):
            out.shares[0, j, query], out.shares[1, j, query] = shares[0, j], shares[1, j]
            for i in range(out.counts.shape[0]):
                out.counts[i, j, query] = counts[source + i, j]
        out.days[0, query], out.days[1, query], out.days[2, query] = logs[days[entry]], short, long
        out.spells[0, query], out.spells[1, query] = state, previous
        out.spells[2, query], out.spells[3, query] = duration, moves


@inline_kernel
def _own_odds(chain: Chain, starts: Starts, user: int, stick: int, step: int, later: int) -> float:
    """The factor on a stick's odds that does not depend on when the spell began."""
    return math.exp(
        starts.odds[stick, 2 * later, user]
        + starts.odds[stick, 2 * later + 1, user] * chain.fade[step]
        + chain.age[min(starts.age[user] + step, len(chain.age) - 1), stick]
        + chain.season[starts.period[user] + step, stick]
    )


@inline_kernel
def _fill_anniversaries(chain: Chain, starts: Starts, user: int, out: Floats) -> None:
    for stick in range(len(out)):
        short = math.exp(np.float64(starts.odds[stick, 4, user]))
        yearly = math.exp(np.float64(starts.odds[stick, 5, user]))
        for kind in range(out.shape[1]):
            own = (1.0, short, yearly)[chain.level[kind]]
            out[stick, kind] = chain.anniversary[stick, kind] * own


@vector_kernel
def propagate_spells(chain: Chain, starts: Starts, final: Bools, out: Floats) -> None:
    """Add to `out` (users, steps, states) the exact distribution over states and time in them."""
    users, steps, size = out.shape
    anniversary, clock, kinds = np.empty(chain.anniversary.shape), chain.duration, chain.kind
    # Spells are filed by their start, latest first, so none is moved as it ages.
    spells, rest, entering = np.zeros((size, steps + 1)), np.zeros(steps), np.zeros(size)
    later, due = np.zeros(steps), np.zeros(steps, np.uint64)
    for user in range(users):
        _fill_anniversaries(chain, starts, user, anniversary)
        current, unmoved = starts.state[user], 1.0
        for step in range(steps):
            period, newest = starts.period[user] + step, np.uint64(steps - step)
            duration, left, count = starts.duration[user] + step, unmoved, np.uint64(step)
            for state in range(size):
                entering[state] = 0.0
            if not final[current]:
                for stick in range(chain.bounds[current], chain.bounds[current + 1]):
                    odds = _own_odds(chain, starts, user, stick, step, 0) * clock[stick, duration]
                    odds *= anniversary[stick, kinds[period, duration]]
                    left /= 1 + odds
                    entering[chain.target[stick]] += left * odds
                entering[chain.last[current]] += left
                unmoved, entering[current] = entering[current], 0.0
            out[user, step, current] += unmoved

            # Anniversaries are few, and a look-up for every spell would stop vectorisation.
            dues = 0
            for spell in range(count):
                due[dues] = spell
                dues += kinds[period, spell + _ONE] > 0
            for state in range(size):
                stops = final[state]
                for spell in range(count):
                    rest[spell] = spells[state, newest + spell]
                    spells[state, newest + spell] = 0.0
                for stick in range(chain.bounds[state], chain.bounds[state + 1] * (not stops)):
                    own, total = _own_odds(chain, starts, user, stick, step, 1), 0.0
                    for spell in range(count):
                        later[spell] = own * clock[stick, spell + _ONE]
                    for index in range(dues):
                        later[due[index]] *= anniversary[stick, kinds[period, due[index] + _ONE]]
                    stays = 1.0 * (chain.target[stick] == state)
                    for spell in range(count):
                        rest[spell] /= 1 + later[spell]
                        taken = rest[spell] * later[spell]
                        spells[state, newest + spell] += stays * taken
                        total += taken
                    out[user, step, state] += stays * total
                    entering[chain.target[stick]] += (1 - stays) * total
                stays, total = 1.0 * (stops or chain.last[state] == state), 0.0
                for spell in range(count):
                    spells[state, newest + spell] += stays * rest[spell]
                    total += rest[spell]
                out[user, step, state] += stays * total
                entering[chain.last[state]] += (1 - stays) * total
            for state in range(size):
                spells[state, newest - _ONE] = entering[state]
                out[user, step, state] += entering[state]


@kernel
def simulate_spells(chain: Chain, starts: Starts, keys: Keys, seed: np.uint64, out: Ints) -> None:
    """Fill `out` (users, steps) with a future each."""
    anniversary = np.empty(chain.anniversary.shape)
    for user in range(len(out)):
        _fill_anniversaries(chain, starts, user, anniversary)
        state, duration, later = starts.state[user], starts.duration[user], 0
        stream = mix(keys[user] ^ mix(seed + GOLDEN))
        for step in range(out.shape[1]):
            kind, target = chain.kind[starts.period[user] + step, duration], chain.last[state]
            for stick in range(chain.bounds[state], chain.bounds[state + 1]):
                odds = _own_odds(chain, starts, user, stick, step, later)
                odds *= chain.duration[stick, duration] * anniversary[stick, kind]
                stream += GOLDEN
                if uniform_at(stream, 0) * (1 + odds) < odds:
                    target = chain.target[stick]
                    break
            if target != state:
                state, duration, later = target, 0, 1
            duration += 1
            out[user, step] = state
