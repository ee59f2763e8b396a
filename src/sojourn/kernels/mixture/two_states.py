"""The exact state distribution of a two-state mixture in discrete time, in time linear in steps.

With p and q the chances of leaving the current state and the other one, the chance of being in the
other after t steps is E[p] times the sum over k < t of E'[s^k]. Here s = 1 - p - q, and E' weights
by p, which turns p's Beta(a, b) into Beta(a + 1, b).

Write s = (x + y) / 2, with x = 1 - 2p and y = 1 - 2q. Integrating by parts against a Beta density
gives E[(1 - x^2) f'(x)] = (a + b) E[(x - E[x]) f(x)], which closes a recurrence in E[s^k],
E[x s^k], E[y s^k] and E[x y s^k]. The sizes of each update's weights sum to at most 1, so rounding
errors are not amplified.
"""

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import kernel


@kernel
def step_two_states(
    leave: Floats, spread: Floats, start: Floats, horizons: Floats, out: Floats
) -> None:
    """Add each user's distribution to `out` (users, horizons, 2).

    `leave` and `spread` (users, 2) are the mean and spread of the chance of leaving each state, and
    `start` (users, 2) is the distribution now.
    """
    for user in range(len(start)):
        for state in range(2):
            mass = start[user, state]
            other = 1 - state
            if mass == 0:
                continue
            p = leave[user, state]
            # A Beta distribution's size is a + b.
            size_x = 1 / max(spread[user, state], 1e-100) + 1
            size_y = 1 / max(spread[user, other], 1e-100)
            mean_x = 1 - 2 * (p + (1 - p) / size_x)
            mean_y = 1 - 2 * leave[user, other]
            skew_x, skew_y = size_x * mean_x, size_y * mean_y
            # E[s^k], E[x s^k], E[y s^k] and E[x y s^k], starting at k = 0.
            moment, with_x, with_y, with_both = 1.0, mean_x, mean_y, mean_x * mean_y
            total = period = 0.0
            for horizon in range(len(horizons)):
                while period < horizons[horizon]:
                    total += moment
                    period += 1
                    before = (moment + with_both) * (period / 2)
                    moment = (with_x + with_y) / 2
                    # Reciprocals do not wait for the previous step, as quotients would.
                    with_x = (before + skew_x * moment) * (1 / (size_x + period))
                    with_y = (before + skew_y * moment) * (1 / (size_y + period))
                    with_both = (period * moment + skew_x * with_y + skew_y * with_x) * (
                        1 / (size_x + size_y + period)
                    )
                out[user, horizon, other] += mass * p * total
                out[user, horizon, state] += mass * (1 - p * total)
