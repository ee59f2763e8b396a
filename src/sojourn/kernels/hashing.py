"""Hashes that stored buckets and each user's randomness rest on. They must never change."""

import numpy as np

from sojourn.kernels.jit import inline_kernel


@inline_kernel
def mix(word: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser: a bijection in which every bit depends on every other."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))
