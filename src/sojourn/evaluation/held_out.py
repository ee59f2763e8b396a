"""Cross-validation by user: the likelihood of users whom a model was not fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from sojourn.core.arrays import Ints
from sojourn.core.statistics import Statistics
from sojourn.inference.passes import Partition, count_moves, fold
from sojourn.models.interface import Model, Scorer
from sojourn.models.training import Training

FoldOf = Callable[[Statistics], Ints]
"""Gives the fold of each user, from 0."""


@dataclass(frozen=True)
class HeldOutScore:
    """Sums over users. Those who made a move that the model rules out are counted apart."""

    users: int = 0
    total: float = 0.0
    """Of their negative log-likelihoods."""
    squares: float = 0.0
    impossible: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, name) + value for name, value in vars(other).items()))

    @property
    def mean(self) -> float:
        """The negative log-likelihood per user."""
        return self.total / self.users if self.users else np.nan

    @property
    def standard_error(self) -> float:
        if self.users < 2:
            return np.nan
        return np.sqrt(max(self.squares / self.users - self.mean**2, 0) / (self.users - 1))


def score_users(model: Model, partitions: Sequence[Partition], threads: int | None) -> HeldOutScore:
    """The likelihood of the users whom the `partitions` load, with the evidence that it needs."""
    score = partial(_score, cast(Scorer, model))
    return fold(partitions, score, partial(sum, start=HeldOutScore()), threads)


def cross_validate(
    fit: Callable[[Training], Model],
    training: Training,
    scored: Sequence[Partition],
    folds: int,
    fold_of: FoldOf | None = None,
) -> HeldOutScore:
    """Score each user of the partitions `scored` by a `fit` to the other folds of `training`.

    By default a user's key decides their fold.
    """
    fold_of = fold_of or partial(_fold_by_key, folds)
    score = HeldOutScore()
    for held_out in range(folds):
        others = partial(_select, fold_of, held_out, False)
        rest = replace(
            training,
            partitions=[partial(others, load) for load in training.partitions],
            draw_sample=partial(others, lambda: training.sample),
        )
        if not training.moves_are_listed:
            seen = count_moves(rest.partitions, training.threads) > 0
            rest = replace(rest, graph=replace(rest.graph, allowed=seen))
        inside = [partial(_select, fold_of, held_out, True, load) for load in scored]
        score += score_users(fit(rest), inside, training.threads)
    return score


def _fold_by_key(folds: int, users: Statistics) -> Ints:
    # A key's top bits choose its bucket, and its bottom bits the samples within a fit.
    return (users.key >> np.uint64(20) & np.uint64(2**24 - 1)).astype(np.int64) % folds


def _select(fold_of: FoldOf, held_out: int, inside: bool, load: Partition) -> Statistics:
    users = load()
    return users[(fold_of(users) == held_out) == inside]


def _score(model: Scorer, users: Statistics) -> HeldOutScore:
    losses = -model.score(users)
    finite = losses[np.isfinite(losses)]
    return HeldOutScore(len(finite), finite.sum(), (finite**2).sum(), len(losses) - len(finite))
