"""Finding the users whom the drift family cannot tell apart."""

import numpy as np

from sojourn.core.arrays import Ints, Keys
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import kernel


@kernel
def fingerprints(days: Ints, class_of: Ints, offset: Ints, length: Ints, traits: Keys) -> Keys:
    """(users,) a hash of each user's sequence of classes and of their column of `traits`."""
    hashes = np.empty(len(offset), np.uint64)
    for user in range(len(offset)):
        word = mix(np.uint64(length[user]))
        for row in range(len(traits)):
            word = mix(word + traits[row, user])
        for step in range(length[user]):
            seen = class_of[days[offset[user] + step]]
            if seen:
                word = mix(word + np.uint64(256 * step + seen))
        hashes[user] = word
    return hashes
