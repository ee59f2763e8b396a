"""Choosing each variable's parents from whole paths. Cycles make each a search apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import gammaln

from sojourn.core.arrays import Floats, Ints
from sojourn.core.limits import MAX_CELLS
from sojourn.core.observations import JUMP, Observations
from sojourn.inference.passes import side_by_side
from sojourn.models.ctbn.declared import Declared

MAX_PARENTS = 5


@dataclass(frozen=True, eq=False)
class Visits:
    """Paths as the distinct joint states that they visit, which is all that a score needs."""

    states: Ints
    """(variables, joint states)"""
    dwell: Floats
    jumps: Ints
    """(4, kinds): the joint state, the variable, its new state, and how many times."""

    @classmethod
    def of(cls, paths: Observations, variables: int) -> Self:
        rows = np.arange(len(paths.time))
        until = np.append(paths.time[1:], 0)
        until[paths.offsets[1:] - 1] = paths.end
        # A path's first rows set one variable each, so the last of them completes its state.
        known = np.flatnonzero(
            rows - np.repeat(paths.offsets[:-1], np.diff(paths.offsets)) >= variables - 1
        )
        states = np.empty((len(known), variables), np.uint8)
        for variable in range(variables):
            states[:, variable] = paths.state[
                np.maximum.accumulate(rows * (paths.variable == variable))[known]
            ]
        _, first, joint = np.unique(
            states.view(f"S{variables}").ravel(), return_index=True, return_inverse=True
        )
        jumps = np.flatnonzero(paths.kind[known] == JUMP)
        shape = len(first), variables, 256
        codes = np.ravel_multi_index(
            (joint[jumps - 1], paths.variable[known[jumps]], paths.state[known[jumps]]), shape
        )
        kinds, counts = np.unique(codes, return_counts=True)
        dwell = np.bincount(joint, (until - paths.time)[known], len(first)) * 1.0
        return cls(
            states[first].T.astype(np.int64),
            dwell,
            np.array([*np.unravel_index(kinds, shape), counts]),
        )


def search_parents(
    declared: Sequence[Declared], paths: Observations, threads: int | None
) -> list[tuple[int, ...]]:
    """Those declared, and for the rest the best that adding, dropping or swapping one can reach."""
    visits, sizes = Visits.of(paths, len(declared)), [len(it.states) for it in declared]
    return side_by_side(
        [
            partial(_climb, visits, sizes, index)
            if it.parents is None
            else partial(tuple, it.parents)
            for index, it in enumerate(declared)
        ],
        threads,
    )


def _climb(visits: Visits, sizes: list[int], variable: int) -> tuple[int, ...]:
    size = sizes[variable]
    joint, _, target, count = visits.jumps[:, visits.jumps[1] == variable]

    def tally(parents: tuple[int, ...]) -> tuple[Floats, Floats]:
        shape = [*(sizes[it] for it in parents), size]
        row = np.ravel_multi_index(tuple(visits.states[[*parents, variable]]), shape)
        counts = np.bincount(row[joint] * size + target, count, math.prod(shape) * size)
        dwell = np.bincount(row, visits.dwell, math.prod(shape))
        return counts.reshape(-1, size, size) * 1.0, dwell.reshape(-1, size, 1) * 1.0

    pooled_counts, pooled_dwell = tally(())
    # Each rate's prior is exponential about the pooled rate, so the unit of time does not matter.
    made, prior_dwell = pooled_counts > 0, pooled_dwell / np.maximum(pooled_counts, 1) + 1e-300
    scores: dict[tuple[int, ...], float] = {}

    def score(parents: tuple[int, ...]) -> float:
        if parents not in scores:
            counts, dwell = tally(parents)
            evidence = (
                gammaln(counts + 1)
                + np.log(prior_dwell)
                - (counts + 1) * np.log(dwell + prior_dwell)
            )
            scores[parents] = (evidence * made).sum() - len(parents) * math.log(3 * len(sizes))
        return scores[parents]

    best: tuple[int, ...] = ()
    while True:
        fewer = [best, *(tuple(it for it in best if it != gone) for gone in best)]
        others = [it for it in range(len(sizes)) if it != variable and it not in best]
        more = [tuple(sorted([*some, it])) for some in fewer for it in others]
        fitting = (
            it
            for it in [*fewer, *more]
            if len(it) <= MAX_PARENTS and math.prod(sizes[one] for one in it) * size**2 <= MAX_CELLS
        )
        if (better := max(fitting, key=score)) == best:
            return best
        best = better
