"""Drawing each user's own rates."""

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import kernel


@kernel
def draw_rates(mean: Floats, spread: Floats, diagonal: Ints, key: Keys, seed: int) -> Floats:
    """(users, cells) gamma draws. `diagonal` gives each cell's own row's, which is set to match."""
    rates = np.zeros_like(mean)
    for user in range(len(mean)):
        # Numba's generator belongs to the thread, so seeding it disturbs nobody.
        np.random.seed(mix(key[user] ^ mix(np.uint64(seed))) >> np.uint64(32))
        for cell in range(mean.shape[1]):
            rate, own = mean[user, cell], spread[user, cell]
            if cell != diagonal[cell] and rate > 0:
                if own > 0:
                    # A rate of exactly zero would make the user's own evidence impossible.
                    rate *= max(np.random.gamma(1 / own, own), 1e-12)
                rates[user, cell] = rate
                rates[user, diagonal[cell]] -= rate
    return rates
