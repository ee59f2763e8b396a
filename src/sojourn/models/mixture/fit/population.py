"""The users whom a model is fitted to: all of them by passes, or a sample of them in memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from sojourn.core.arrays import Keys
from sojourn.core.statistics import Statistics
from sojourn.inference.newton import Derivatives
from sojourn.inference.passes import Partition, fold, run_in_parallel
from sojourn.models.features import Encoding
from sojourn.models.mixture.evidence import Batch, batches
from sojourn.models.mixture.layout import Layout

MAX_SAMPLE = 50_000
_MIN_SAMPLE = 2_000
_SAMPLE_CELLS = 16_000_000
# Odd, and 2 ** 64 over the golden ratio: the order is unrelated to buckets or folds of the key.
_SHUFFLE = np.uint64(0x9E3779B97F4A7C15)

Evaluate = Callable[[Batch], Derivatives]
Sweep = Callable[[Evaluate], Derivatives]
"""Sums a function over the batches of some users."""


@dataclass(frozen=True, eq=False)
class Population:
    """The partitions of a fit, with a sample of their users that is drawn on first use."""

    partitions: Sequence[Partition]
    layout: Layout
    features: tuple[str, ...]
    threads: int | None

    @property
    def sample(self) -> Statistics:
        """The users held in memory. Their keys alone order them, so any prefix is a sample too."""
        sample, _ = self._sample_and_size
        return sample

    @property
    def size(self) -> int:
        """The number of users in all partitions."""
        _, size = self._sample_and_size
        return size

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.learn(self.sample, self.features) if self.features else Encoding()

    def sweep_sample(
        self, users: slice, encoding: Encoding, segments: int = 1, threaded: bool = True
    ) -> Sweep:
        """Return a sweep over a slice of the sample, whose batches are prepared once.

        A caller that fills the threads itself can decline them with `threaded`.
        """
        held = list(batches(self.sample[users], self.layout, encoding, segments))
        threads = self.threads if threaded else 1
        return lambda evaluate: _sum_derivatives(
            run_in_parallel([partial(evaluate, batch) for batch in held], threads)
        )

    def sweep_everyone(self, encoding: Encoding, segments: int = 1) -> Sweep:
        """Return a sweep over all users, which loads the partitions unless all are sampled."""
        if len(self.sample) == self.size:
            return self.sweep_sample(slice(None), encoding, segments)

        def visit(evaluate: Evaluate, users: Statistics) -> Derivatives:
            return sweep_batches(batches(users, self.layout, encoding, segments), evaluate)

        return lambda evaluate: fold(
            self.partitions, partial(visit, evaluate), _sum_derivatives, self.threads
        )

    @cached_property
    def _sample_and_size(self) -> tuple[Statistics, int]:
        cells = len(self.layout.graph.states) ** 2 * (2 + len(self.features))
        limit = min(max(_SAMPLE_CELLS // max(cells, 1), _MIN_SAMPLE), MAX_SAMPLE)

        def rank(users: Statistics) -> tuple[Keys, int]:
            return np.sort(users.key * _SHUFFLE)[:limit], len(users)

        def lowest(parts: list[tuple[Keys, int]]) -> tuple[Keys, int]:
            ranks, sizes = zip(*parts, strict=True)
            return np.sort(np.concatenate(ranks))[:limit], sum(sizes)

        # A pass for the keys alone spares holding many partitions' dense counts at once.
        ranks, size = fold(self.partitions, rank, lowest, self.threads)

        def draw(users: Statistics) -> Statistics:
            wanted = {
                name: values for name, values in users.features.items() if name in self.features
            }
            chosen = np.flatnonzero(users.key * _SHUFFLE <= ranks.max(initial=0))
            return replace(users, features=wanted)[chosen]

        sample = fold(self.partitions, draw, Statistics.concatenate, self.threads)
        return sample[np.argsort(sample.key * _SHUFFLE)[:limit]], size


def sweep_batches(users: Iterable[Batch], evaluate: Evaluate) -> Derivatives:
    """Sum a function over batches, one after another on this thread."""
    return _sum_derivatives(map(evaluate, users))


def _sum_derivatives(parts: Iterable[Derivatives]) -> Derivatives:
    return reduce(lambda total, part: Derivatives(*map(np.add, total, part)), parts)
