"""The drift family's future: its exact distribution, and draws from it.

Here the first entry of `Users` is the last period seen, and `hidden` is the belief at that time.
"""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.kernels.drift.filtering import (
    ACTIVITY,
    DOWN,
    DRIFT,
    LEAVE,
    LEAVING,
    UP,
    Tables,
    Users,
    arrive,
    depart,
    multipliers,
    staying,
)
from sojourn.kernels.hashing import mix, uniform_at
from sojourn.kernels.jit import kernel
from sojourn.kernels.lanes import NARROW, load, store


@kernel
def propagate_levels(
    tables: Tables, users: Users, hidden: Floats, active: Bools, final: Bools, out: Floats
) -> None:
    """Fill (users, steps) with P(active), if inactivity or activity is `final`, in that order."""
    moves, size, steps = tables.moves, len(hidden) + 1, out.shape[1]
    # A belief for those who were idle in the last period, and then one for those who were active.
    beliefs, stays = np.zeros((2, size, NARROW)), np.zeros((2, size, NARROW))
    after_idle, after_active = stays[0], stays[1]
    scales, totals = np.zeros((steps, 3, NARROW)), np.zeros((steps + 1, NARROW))
    keep_idle, keep_active = 1.0 - final[0], 1.0 - final[1]
    for base in range(0, len(out), NARROW):
        lanes = min(NARROW, len(out) - base)
        for lane in range(lanes):
            user = base + lane
            totals[0, lane] = now = active[user]
            for level in range(1, size - 1):
                beliefs[0, level, lane] = hidden[level - 1, user] * (1 - now) * keep_idle
                beliefs[1, level, lane] = hidden[level - 1, user] * now * keep_active
            for step in range(steps):
                for channel, scale in enumerate(multipliers(tables, users, user, step + 1)):
                    scales[step, channel, lane] = scale
        for step in range(steps):
            activity = load(scales, 3 * step + ACTIVITY)
            drift, leaving = load(scales, 3 * step + DRIFT), load(scales, 3 * step + LEAVING)
            depart(moves, beliefs, 0, drift, leaving, after_idle)
            depart(moves, beliefs, size, drift, leaving, after_active)
            total = load(totals, step) * (1 - keep_active)
            for level in range(1, size - 1):
                odds = activity * tables.odds[level]
                boosted = odds * tables.momentum
                idle = arrive(moves, after_idle, level, drift) / (1 + odds)
                lapsed = arrive(moves, after_active, level, drift) / (1 + boosted)
                busy = idle * odds + lapsed * boosted
                store(beliefs, level, (idle + lapsed) * keep_idle)
                store(beliefs, size + level, busy * keep_active)
                total += busy
            store(totals, step + 1, total)
        for lane in range(lanes):
            for step in range(steps):
                out[base + lane, step] = min(totals[step + 1, lane], 1.0)


@kernel
def draw_activity(
    tables: Tables, users: Users, hidden: Floats, active: Bools, key: Keys, seed: int, out: Ints
) -> None:
    """Mark the active periods of one future each in (users, steps), which starts as zeros."""
    moves = tables.moves
    for user in range(len(out)):
        stream = mix(key[user] ^ mix(np.uint64(seed)))
        chance, level, now = uniform_at(stream, 0), 1, active[user]
        while level < len(hidden) and chance >= hidden[level - 1, user]:
            chance -= hidden[level - 1, user]
            level += 1
        for step in range(1, out.shape[1] + 1 if level < len(hidden) else 0):
            activity, drift, leaving = multipliers(tables, users, user, step)
            chance = uniform_at(stream, 2 * step) / staying(moves, level, drift, leaving)
            chance -= leaving * moves[LEAVE, level]
            if chance < 0:
                break
            if chance < drift * (moves[DOWN, level] + moves[UP, level]):
                level += -1 if chance < drift * moves[DOWN, level] else 1
            odds = tables.odds[level] * activity * (tables.momentum if now else 1.0)
            now = uniform_at(stream, 2 * step + 1) * (1 + odds) < odds
            out[user, step - 1] = now
