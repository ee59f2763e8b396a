"""Which moves a stick is fitted to, and from which cut-offs."""

from typing import NamedTuple, Self

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.models.renewal.anniversaries import LEVEL
from sojourn.models.renewal.moves import Moves

_MOST_COPIES = 6
# Fixed-point steps that scale the chances of being kept until they add up to the budget.
_SCALING_ROUNDS = 12


class Choices(NamedTuple):
    """All the moves in which a user faced one stick."""

    entries: Ints
    outcome: Bools
    """Whether the move was to the stick's target."""
    weight: Floats
    """The user's weight times `scale`."""
    scale: float
    """It makes weighted counts of the rarer outcome as precise as they seem."""

    @classmethod
    def of(cls, moves: Moves, entries: Ints, target: int) -> Self:
        outcome, weight = moves.target[entries] == target, moves.weights[moves.user[entries]]
        rarer = weight[outcome == (2 * weight @ outcome < weight.sum())]
        scale = float(rarer.sum() / (rarer @ rarer))
        return cls(entries, outcome, scale * weight, scale)


class Rows(NamedTuple):
    """The weighted sample of moves that one stick is fitted to."""

    drawn: Ints
    """As indices of the stick's `Choices`."""
    entries: Ints
    steps: Ints
    """Periods between the cut-off and the entry."""
    outcome: Bools
    """Whether the move was to the stick's target."""
    weight: Floats
    tally: Floats
    """(durations, 2): failures and successes among all the entries, drawn or not."""


def draw_rows(moves: Moves, choices: Choices, budget: int, random: np.random.Generator) -> Rows:
    """About `budget` weighted rows that stand for all the entries, in the order of their cut-offs.

    Surprising moves are kept and routine ones thinned. Those of a small log are seen several times.
    """
    entries, outcome = choices.entries, choices.outcome
    duration = moves.duration[entries]
    tally = np.bincount(2 * duration + outcome, choices.weight, 2 * duration.max() + 2)
    # A cell holds the moves that are alike in duration, anniversary, silence and outcome.
    situation = duration * len(LEVEL) + moves.kind[entries]
    cell = 4 * situation + 2 * (moves.sequences.days[entries] == 0) + outcome
    counts = np.bincount(cell, minlength=2 * tally.size * len(LEVEL)).reshape(-1, 2)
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
    weight = choices.weight[kept] / copies / expected[cell[kept]]
    return Rows(
        kept,
        entries[order],
        steps[order],
        outcome[kept],
        weight,
        tally.reshape(-1, 2).astype(np.float64),
    )
