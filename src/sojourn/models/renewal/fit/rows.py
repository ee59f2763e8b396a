"""Which moves a stick is fitted to, and from which cut-offs."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.models.renewal.anniversaries import LEVEL
from sojourn.models.renewal.moves import Moves

_MOST_COPIES = 6
# Fixed-point steps that scale the chances of being kept until they add up to the budget.
_SCALING_ROUNDS = 12


class Rows(NamedTuple):
    """The weighted sample of moves that one stick is fitted to."""

    entries: Ints
    steps: Ints
    """Periods between the cut-off and the entry."""
    outcome: Bools
    """Whether the move was to the stick's target."""
    weight: Floats
    tally: Ints
    """(durations, 2): failures and successes among all the entries, drawn or not."""


def draw_rows(
    moves: Moves, entries: Ints, outcome: Bools, budget: int, random: np.random.Generator
) -> Rows:
    """About `budget` weighted rows that stand for all the entries, in the order of their cut-offs.

    Surprising moves are kept and routine ones thinned. Those of a small log are seen several times.
    """
    duration = moves.duration[entries]
    tally = np.bincount(2 * duration + outcome, minlength=2 * duration.max() + 2).reshape(-1, 2)
    cell = 2 * (duration * len(LEVEL) + moves.kind[entries]) + outcome
    counts = np.bincount(cell, minlength=tally.size * len(LEVEL)).reshape(-1, 2)
    pooled = counts.sum(axis=0) / len(cell)
    # The pooled share is a floor, so that no row of a quiet cell stands for very many.
    surprise = (counts[:, ::-1] + pooled[::-1]) / (counts.sum(axis=1, keepdims=True) + 1)
    surprise = np.maximum(surprise, pooled.min() / 2).ravel()
    used = np.flatnonzero(counts)
    counts = counts.ravel()[used]
    scale = 1.0
    for _ in range(_SCALING_ROUNDS):
        scale *= budget / (counts @ np.minimum(scale * surprise[used], 1))
    expected = np.minimum(scale * surprise, 1)
    kept = np.flatnonzero(random.random(len(cell), np.float32) < expected[cell])
    copies = int(np.clip(budget // len(cell), 1, _MOST_COPIES))
    share = (np.arange(copies) + random.random((len(kept), 1))).ravel() / copies
    kept = np.repeat(kept, copies)
    entries = entries[kept]
    # Steps are about uniform in their logarithm, and depend on nothing that happened.
    known = entries - moves.sequences.offsets[moves.user[entries]] + 1
    near = moves.terms.time_scales.short
    steps = near * ((1 + np.minimum(known, moves.terms.time_scales.reach) / near) ** share - 1)
    steps = np.minimum(steps.astype(np.int64), known - 1)
    order = np.argsort(entries - steps, kind="stable")
    kept = kept[order]
    weight = 1 / copies / expected[cell[kept]]
    return Rows(entries[order], steps[order], outcome[kept], weight, tally)
