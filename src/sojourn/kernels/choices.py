"""A choice for each user that depends on their key and a seed alone."""

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.kernels.hashing import mix, uniform_at
from sojourn.kernels.jit import kernel


@kernel
def choose_by_key(chances: Floats, key: Keys, seed: np.uint64) -> Ints:
    """(users,) a column of each row of the (users, options) `chances`, whose rows sum to 1."""
    chosen = np.zeros(len(key), np.int64)
    for user in range(len(key)):
        # The complement gives a stream apart from those that simulate the user's future.
        draw = uniform_at(mix(~key[user] ^ mix(seed)), 0)
        for option in range(chances.shape[1]):
            if chances[user, option] > 0 and draw >= 0:
                chosen[user] = option
                draw -= chances[user, option]
    return chosen
