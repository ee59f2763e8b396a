"""The drift family's future: its exact distribution, and draws from it.

Here the first entry of `Users` is the last period seen, and `hidden` is the belief at that time.
"""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.kernels.drift import (
    ACTIVITY,
    DOWN,
    DRIFT,
    LANES,
    LEAVE,
    LEAVING,
    UP,
    Tables,
    Users,
    gather,
    move,
    staying,
)
from sojourn.kernels.hashing import mix, uniform_at
from sojourn.kernels.jit import kernel, vector_kernel


@vector_kernel
def propagate_levels(
    tables: Tables, users: Users, hidden: Floats, active: Bools, final: Bools, out: Floats
) -> None:
    """Fill (users, steps) with P(active), if inactivity or activity is `final`, in that order."""
    levels = len(hidden) - 1
    belief, moved = np.zeros((2, levels + 2, LANES)), np.zeros((2, levels + 2, LANES))
    stays, scale, total = np.zeros((levels + 2, LANES)), np.empty((3, LANES)), np.empty(LANES)
    keep_idle, keep_active = 1.0 - final[0], 1.0 - final[1]
    for base in range(0, len(out), LANES):
        lanes = min(LANES, len(out) - base)
        for lane in range(lanes):
            now = active[base + lane]
            total[lane] = now
            for level in range(levels):
                belief[0, level + 1, lane] = hidden[level, base + lane] * (1 - now) * keep_idle
                belief[1, level + 1, lane] = hidden[level, base + lane] * now * keep_active
        for step in range(out.shape[1]):
            gather(tables, users, base, lanes, step + 1, scale)
            for last in range(2):
                move(tables.moves, scale, lanes, belief[last], stays, moved[last])
            for lane in range(lanes):
                total[lane] *= final[1]
            for level in range(1, levels + 1):
                own = tables.odds[level]
                for lane in range(lanes):
                    odds = own * scale[ACTIVITY, lane]
                    boosted = odds * tables.momentum
                    idle = moved[0, level, lane] / (1 + odds)
                    lapsed = moved[1, level, lane] / (1 + boosted)
                    busy = idle * odds + lapsed * boosted
                    belief[0, level, lane] = (idle + lapsed) * keep_idle
                    belief[1, level, lane] = busy * keep_active
                    total[lane] += busy
            for lane in range(lanes):
                out[base + lane, step] = min(total[lane], 1.0)


@kernel
def draw_activity(
    tables: Tables, users: Users, hidden: Floats, active: Bools, key: Keys, seed: int, out: Ints
) -> None:
    """Mark the active periods of one future each in (users, steps), which starts as zeros."""
    moves, scale = tables.moves, np.empty((3, 1))
    for user in range(len(out)):
        stream = mix(key[user] ^ mix(np.uint64(seed)))
        chance, level, now = uniform_at(stream, 0), 1, active[user]
        while level < len(hidden) and chance >= hidden[level - 1, user]:
            chance -= hidden[level - 1, user]
            level += 1
        for step in range(1, out.shape[1] + 1 if level < len(hidden) else 0):
            gather(tables, users, user, 1, step, scale)
            drift, leaving = scale[DRIFT, 0], scale[LEAVING, 0]
            chance = uniform_at(stream, 2 * step) / staying(moves, level, drift, leaving)
            chance -= leaving * moves[LEAVE, level]
            if chance < 0:
                break
            if chance < drift * (moves[DOWN, level] + moves[UP, level]):
                level += -1 if chance < drift * moves[DOWN, level] else 1
            odds = tables.odds[level] * scale[ACTIVITY, 0] * (tables.momentum if now else 1.0)
            now = uniform_at(stream, 2 * step + 1) * (1 + odds) < odds
            out[user, step - 1] = now
