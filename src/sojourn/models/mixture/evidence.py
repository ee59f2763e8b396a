"""What users' statistics say about each block. A segment's likelihood is a product over blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from sojourn.core.arrays import Array, Floats, Ints
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.kernels.mixture.evidence import add_at, list_rows, split_by_edge
from sojourn.kernels.mixture.likelihood import block_terms
from sojourn.models.features import Encoding
from sojourn.models.mixture.layout import Layout, log_weights, normalize, parameters

# About how many numbers the work on one batch keeps at once. Each block has a fixed cost per batch,
# so more blocks get more.
_BATCH_CELLS, _BLOCK_CELLS = (2_000_000, 12_000_000), 40_000


@dataclass(frozen=True, eq=False)
class Evidence:
    """One block's data. Users with none have no row; without features, equal users share one."""

    tallies: Floats
    """(1 + edges, rows): the exposure, then each edge's count. In discrete time the exposure is
    the moves that reached the block's share of the stick."""
    weights: Floats
    """(rows,) how many users each stands for."""
    users: Ints
    rows: Ints
    """The row of each of `users`."""
    design: Floats
    """(columns, rows)"""
    continuous: bool

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def of(
        cls,
        counts: Floats,
        exposure: Floats,
        weights: Floats,
        users: Ints,
        design: Floats,
        continuous: bool,
    ) -> Self:
        """The arrays have a place in their last axis for each of `users`."""
        plain = len(design) == 1
        tallies, weights, kept, rows = list_rows(counts, exposure, weights, plain)
        if plain:
            design = np.ones((1, len(weights)))
        elif len(kept) < len(users):
            design = design.take(kept, axis=1)
        return cls(tallies, weights, users.take(kept), rows, design, continuous)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """The same likelihood from as few rows as possible, for parts that have no features."""
        tallies = np.concatenate([part.tallies for part in parts], axis=1)
        weights = np.concatenate([part.weights for part in parts])
        users = np.arange(len(weights))
        return cls.of(tallies[1:], tallies[0], weights, users, parts[0].design, parts[0].continuous)

    def terms(self, coefficients: Floats) -> Floats:
        """`block_terms` for each of the (sets, width, columns) coefficients."""
        own = parameters(coefficients[:, : len(self.tallies)], self.design)
        return block_terms(self.tallies, own, self.continuous)


class Membership(NamedTuple):
    """The E step."""

    prior: Floats
    """(segments, users) given features alone."""
    posterior: Floats
    """(segments, users) given the past too; NaN if no segment allows it."""
    scores: Floats
    """(users,) log-likelihoods."""
    terms: list[Floats]
    """Of each block, for every segment."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Some users, ready for the kernels."""

    design: Floats
    """(columns, users)"""
    evidence: list[Evidence]

    def membership(self, coefficients: Floats) -> Membership:
        prior = log_weights(coefficients, self.design)
        joint = prior + np.zeros(self.design.shape[1])
        terms = [block.terms(coefficients[:, index]) for index, block in enumerate(self.evidence)]
        for block, own in zip(self.evidence, terms, strict=True):
            add_at(joint, block.users, own[:, 0].copy(), block.rows)
        return Membership(np.broadcast_to(np.exp(prior), joint.shape), *normalize(joint), terms)


def batches(
    statistics: Statistics, layout: Layout, encoding: Encoding, segments: int = 1
) -> Iterator[Batch]:
    """One or more, in the users' order, each small enough to work on with so many segments."""
    some = statistics.exposure[:: 1 + len(statistics) // 1000, layout.graph.edges[:, 0]]
    rows_per_user = 1 + np.count_nonzero(some) / max(len(some), 1)
    cells = rows_per_user * (segments * (4 + layout.width) + encoding.columns)
    size = 1 + int(np.clip(_BLOCK_CELLS * len(layout.sizes), *_BATCH_CELLS) / cells)
    for start in range(0, max(len(statistics), 1), size):
        users = statistics[start : start + size]
        design = encoding.design(users)
        yield Batch(design, list(_gather(users, layout, design)))


def _gather(statistics: Statistics, layout: Layout, design: Floats) -> Iterator[Evidence]:
    """One state's edges are dense in memory at a time, for the users who have been in it."""
    graph, visited = layout.graph, statistics.exposure.T != 0
    if graph.continuous:
        visited |= np.einsum("uij->iu", statistics.counts) > 0
    for source in np.unique(graph.edges[:, 0]):
        users = np.flatnonzero(visited[source])
        weights, columns = np.ones(len(users)), design.take(users, axis=1)
        own = graph.edges[:, 0] == source
        counts, exposure = by_edge(statistics, graph, graph.edges[own], users)
        size = layout.line[own][-1]
        for first in range(0, len(counts), size):
            block = counts[first : first + size]
            yield Evidence.of(block, exposure[first], weights, users, columns, graph.continuous)


def by_edge(statistics: Statistics, graph: Graph, edges: Ints, users: Ints) -> Floats:
    """(2, edges, users): counts and exposure, for all the edges of some states."""
    return split_by_edge(
        _uniform(statistics.counts, np.int32),
        _uniform(statistics.exposure, np.float64),
        _uniform(graph.allowed, np.bool_),
        _uniform(edges, np.int64),
        graph.continuous,
        users,
    )


def _uniform(array: Array, dtype: DTypeLike) -> Array:
    """Read-only like the arrays from storage, because Numba compiles each kind of array anew."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
