"""The likelihood of users whom a model was not fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from sojourn.core.arrays import Ints
from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.inference.passes import Partition, fold
from sojourn.models.forecaster import Forecaster
from sojourn.models.mixture.fit.fitting import fit_mixture

Folds = Callable[[Statistics], Ints]


@dataclass(frozen=True)
class Score:
    """Sums over users. Those who made a move that the model rules out are counted apart."""

    users: int = 0
    total: float = 0.0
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


def held_out(
    model: Forecaster, partitions: Sequence[Partition], threads: int | None = None
) -> Score:
    return fold(partitions, partial(_score, model), partial(sum, start=Score()), threads)


def cross_validate(
    partitions: Sequence[Partition],
    graph: Graph,
    options: ModelOptions,
    folds: int = 10,
    fold_of: Folds | None = None,
    threads: int | None = None,
) -> Score:
    """Each user is scored by a fit to the other folds. By default their key decides their fold."""
    fold_of = fold_of or partial(_by_key, folds)
    score = Score()
    for held in range(folds):
        train, test = (
            [partial(_select, load, fold_of, held, inside) for load in partitions]
            for inside in (False, True)
        )
        score += held_out(fit_mixture(train, graph, options, threads=threads), test, threads)
    return score


def _by_key(folds: int, statistics: Statistics) -> Ints:
    # A key's top bits choose its bucket, and its bottom bits the samples within a fit.
    return (statistics.key >> np.uint64(20) & np.uint64(2**24 - 1)).astype(np.int64) % folds


def _select(load: Partition, fold_of: Folds, held: int, inside: bool) -> Statistics:
    statistics = load()
    return statistics[(fold_of(statistics) == held) == inside]


def _score(model: Forecaster, statistics: Statistics) -> Score:
    losses = -model.score(statistics)
    finite = losses[np.isfinite(losses)]
    return Score(len(finite), finite.sum(), (finite**2).sum(), len(losses) - len(finite))
