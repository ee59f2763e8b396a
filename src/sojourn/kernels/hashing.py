"""The SplitMix64 hash and random stream.

A user's key is the hash of their id. It decides their bucket in the stored history and seeds their
random draws, so these functions must never change.
"""

import numpy as np

from sojourn.kernels.jit import inline_kernel

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""The step by which a SplitMix64 stream advances with each draw."""


@inline_kernel
def mix(word: np.uint64) -> np.uint64:
    """Hash a word with the SplitMix64 finaliser, a bijection in which every bit affects all."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline_kernel
def uniform_at(stream: np.uint64, draw: int) -> float:
    """Return draw number `draw` of the stream seeded by `stream`, strictly between 0 and 1."""
    word = mix(stream + np.uint64(draw) * GOLDEN)
    return (np.int64(word >> np.uint64(12)) + 0.5) * 2.0**-52
