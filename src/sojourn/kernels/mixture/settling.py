"""The last step of every prediction: turning sums into distributions that are safe to score."""

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.jit import kernel

FLOOR = 1e-30
"""The least probability of a state that can be reached. It survives a cast to float32."""

# Anything larger is more than rounding could have left in an impossible state.
_ROUNDING = 1e-9


@kernel
def settle(start: Floats, reachable: Bools, pattern: Ints, out: Floats) -> None:
    """Normalise `out` (users, horizons, states), with zeros just where the graph implies them.

    `reachable[pattern[h], i, j]` says whether state j is possible at horizon h, from state i.
    """
    users, horizons, states = out.shape
    for user in range(users):
        for horizon in range(horizons):
            total = 0.0
            for state in range(states):
                if out[user, horizon, state] < _ROUNDING:
                    possible = False
                    for origin in range(states):
                        if start[user, origin] > 0 and reachable[pattern[horizon], origin, state]:
                            possible = True
                            break
                    floored = max(out[user, horizon, state], FLOOR)
                    out[user, horizon, state] = floored if possible else 0.0
                total += out[user, horizon, state]
            if total != 1:
                for state in range(states):
                    value = out[user, horizon, state]
                    out[user, horizon, state] = max(value / total, min(value, FLOOR))
