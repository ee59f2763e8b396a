"""Choosing each variable's parents from whole paths, by hill climbing on a Bayesian score.

The graph may have cycles, so each variable's parents can be searched for on their own.
"""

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
from sojourn.inference.passes import run_in_parallel
from sojourn.models.ctbn.declared import DeclaredVariable

MAX_PARENTS = 5
_STATE_CODES = 256
"""A variable's state is held in one byte."""


@dataclass(frozen=True, eq=False)
class Visits:
    """Paths as the distinct joint states that they visit, which is all that a score needs."""

    states: Ints
    """(variables, joint states): each variable's state in each joint state that is visited."""
    exposure: Floats
    """(joint states,) the time spent in each."""
    jump_source: Ints
    """(distinct jumps,) the joint state that each leaves."""
    jump_variable: Ints
    """The variable that jumps."""
    jump_target: Ints
    """The state that it jumps to."""
    jump_counts: Ints
    """How many times the jump is made."""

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
                np.maximum.accumulate(np.where(paths.variable == variable, rows, 0))[known]
            ]
        _, first, joint = np.unique(
            states.view(f"S{variables}").ravel(), return_index=True, return_inverse=True
        )
        jumps = np.flatnonzero(paths.kind[known] == JUMP)
        shape = len(first), variables, _STATE_CODES
        codes = np.ravel_multi_index(
            (joint[jumps - 1], paths.variable[known[jumps]], paths.state[known[jumps]]), shape
        )
        kinds, counts = np.unique(codes, return_counts=True)
        exposure = np.bincount(joint, (until - paths.time)[known], len(first)).astype(np.float64)
        source, moved, target = np.unravel_index(kinds, shape)
        return cls(states[first].T.astype(np.int64), exposure, source, moved, target, counts)


def search_parents(
    declared: Sequence[DeclaredVariable], paths: Observations, threads: int | None
) -> list[tuple[int, ...]]:
    """Each variable's parents: those declared, or else the best that a search of `paths` finds."""
    visits = Visits.of(paths, len(declared))
    sizes = [len(variable.states) for variable in declared]
    return run_in_parallel(
        [
            partial(_climb, visits, sizes, index)
            if variable.parents is None
            else partial(tuple, variable.parents)
            for index, variable in enumerate(declared)
        ],
        threads,
    )


def _climb(visits: Visits, sizes: list[int], variable: int) -> tuple[int, ...]:
    """From no parents, add, drop or swap one at a time for as long as that raises the score.

    The score is the log marginal likelihood of the variable's path, less a penalty for each parent.
    """
    size = sizes[variable]
    jumps = visits.jump_variable == variable
    joint = visits.jump_source[jumps]
    target = visits.jump_target[jumps]
    count = visits.jump_counts[jumps]

    def tally(parents: tuple[int, ...]) -> tuple[Floats, Floats]:
        shape = [*(sizes[parent] for parent in parents), size]
        row = np.ravel_multi_index(tuple(visits.states[[*parents, variable]]), shape)
        counts = np.bincount(row[joint] * size + target, count, math.prod(shape) * size)
        exposure = np.bincount(row, visits.exposure, math.prod(shape))
        return counts.reshape(-1, size, size).astype(float), exposure.reshape(-1, size, 1).astype(
            float
        )

    pooled_counts, pooled_exposure = tally(())
    # Each rate's prior is exponential about the pooled rate, so the unit of time does not matter.
    made = pooled_counts > 0
    prior_exposure = pooled_exposure / np.maximum(pooled_counts, 1) + 1e-300
    scores: dict[tuple[int, ...], float] = {}

    def score(parents: tuple[int, ...]) -> float:
        if parents not in scores:
            counts, exposure = tally(parents)
            evidence = (
                gammaln(counts + 1)
                + np.log(prior_exposure)
                - (counts + 1) * np.log(exposure + prior_exposure)
            )
            scores[parents] = (evidence * made).sum() - len(parents) * math.log(3 * len(sizes))
        return scores[parents]

    best: tuple[int, ...] = ()
    while True:
        fewer = [best, *(tuple(parent for parent in best if parent != dropped) for dropped in best)]
        others = [
            parent for parent in range(len(sizes)) if parent != variable and parent not in best
        ]
        more = [tuple(sorted([*kept, parent])) for kept in fewer for parent in others]
        candidates = (
            parents
            for parents in [*fewer, *more]
            if len(parents) <= MAX_PARENTS
            and math.prod(sizes[parent] for parent in parents) * size**2 <= MAX_CELLS
        )
        better = max(candidates, key=score)
        if better == best:
            return best
        best = better
