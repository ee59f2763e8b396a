"""The last step of every prediction: turning sums into distributions that are safe to score."""

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.jit import kernel

FLOOR = 1e-30
"""The least probability of a state that can be reached. It survives a cast to float32."""


@kernel
def settle(start: Floats, reachable: Bools, pattern: Ints, out: Floats) -> None:
    """Normalise `out` (users, horizons, states), with zeros just where the graph implies them.

    `reachable[pattern[h], i, j]` says whether state j is possible at horizon h, from state i.
    """
    users, count, states = out.shape
    for user in range(users):
        for index in range(count):
            total = 0.0
            for state in range(states):
                # Anything larger is more than rounding could have left in an impossible state.
                if out[user, index, state] < 1e-9:
                    possible = False
                    for origin in range(states):
                        if start[user, origin] > 0 and reachable[pattern[index], origin, state]:
                            possible = True
                            break
                    out[user, index, state] = max(out[user, index, state], FLOOR) * possible
                total += out[user, index, state]
            if total != 1:
                for state in range(states):
                    value = out[user, index, state]
                    out[user, index, state] = max(value / total, min(value, FLOOR))
