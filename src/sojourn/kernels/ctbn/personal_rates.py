"""Drawing each user's own rates."""

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import kernel

_LEAST_FACTOR = 1e-12


@kernel
def draw_rates(mean: Floats, spread: Floats, diagonal: Ints, key: Keys, seed: int) -> Floats:
    """Draw (users, cells) rates from gamma distributions, by each user's `key` and the `seed`.

    `mean` and `spread` are (users, cells). A spread is the variance over the squared mean, and 0
    leaves a rate at its mean. `diagonal` gives the diagonal cell of each cell's row, which is set
    to minus the sum of the row.
    """
    rates = np.zeros_like(mean)
    for user in range(len(mean)):
        # Numba's generator belongs to the thread, so seeding it disturbs nobody.
        np.random.seed(mix(key[user] ^ mix(np.uint64(seed))) >> np.uint64(32))
        for cell in range(mean.shape[1]):
            rate = mean[user, cell]
            relative_variance = spread[user, cell]
            if cell != diagonal[cell] and rate > 0:
                if relative_variance > 0:
                    # A rate of exactly zero would make the user's own evidence impossible.
                    rate *= max(
                        np.random.gamma(1 / relative_variance, relative_variance), _LEAST_FACTOR
                    )
                rates[user, cell] = rate
                rates[user, diagonal[cell]] -= rate
    return rates
