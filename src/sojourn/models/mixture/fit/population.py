"""The users whom a model is fitted to: all of them by passes, or a sample of them in memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from sojourn.core.arrays import Keys
from sojourn.core.statistics import Statistics
from sojourn.inference.newton import Derivatives
from sojourn.inference.passes import Partition, fold, side_by_side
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
    partitions: Sequence[Partition]
    layout: Layout
    features: tuple[str, ...]
    threads: int | None

    @property
    def sample(self) -> Statistics:
        """Chosen and ordered by key alone, so its first users are a sample too."""
        return self._drawn[0]

    @property
    def size(self) -> int:
        return self._drawn[1]

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.learn(self.sample, self.features) if self.features else Encoding()

    def some(
        self, users: slice, encoding: Encoding, segments: int = 1, threaded: bool = True
    ) -> Sweep:
        """Over a part of the sample. A caller that fills the threads itself can decline them."""
        held = list(batches(self.sample[users], self.layout, encoding, segments))
        threads = self.threads if threaded else 1
        return lambda evaluate: _add(
            side_by_side([partial(evaluate, batch) for batch in held], threads)
        )

    def everyone(self, encoding: Encoding, segments: int = 1) -> Sweep:
        if len(self.sample) == self.size:
            return self.some(slice(None), encoding, segments)

        def visit(evaluate: Evaluate, users: Statistics) -> Derivatives:
            return sweep_batches(batches(users, self.layout, encoding, segments), evaluate)

        return lambda evaluate: fold(self.partitions, partial(visit, evaluate), _add, self.threads)

    @cached_property
    def _drawn(self) -> tuple[Statistics, int]:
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
            wanted = {name: it for name, it in users.features.items() if name in self.features}
            chosen = np.flatnonzero(users.key * _SHUFFLE <= ranks.max(initial=0))
            return replace(users, features=wanted)[chosen]

        sample = fold(self.partitions, draw, Statistics.concatenate, self.threads)
        return sample[np.argsort(sample.key * _SHUFFLE)[:limit]], size


def sweep_batches(users: Iterable[Batch], evaluate: Evaluate) -> Derivatives:
    return _add(map(evaluate, users))


def _add(parts: Iterable[Derivatives]) -> Derivatives:
    return reduce(lambda total, part: Derivatives(*map(np.add, total, part)), parts)
