"""Users' counts and exposure, arranged for evaluating a mixture's likelihood.

A segment's likelihood is a product over the blocks of `Layout`, so each block has its own data: its
evidence.
"""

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
_MIN_BATCH_CELLS = 2_000_000
_MAX_BATCH_CELLS = 12_000_000
_CELLS_PER_BLOCK = 40_000


@dataclass(frozen=True, eq=False)
class Evidence:
    """One block's data. Users with none have no row; without features, equal users share one."""

    tallies: Floats
    """(1 + edges, rows): the exposure, then each edge's count. In discrete time the exposure is
    the moves that reached the block's share of the stick."""
    weights: Floats
    """(rows,) how many users each row stands for."""
    users: Ints
    """The positions in the batch of the users who have a row."""
    rows: Ints
    """The row of each of `users`."""
    design: Floats
    """(columns, rows)"""
    continuous: bool

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def exposure(self) -> Floats:
        """(rows,) the exposure of the block's first edge."""
        return self.tallies[0]

    @property
    def counts(self) -> Floats:
        """(edges, rows) the moves along each of the block's edges."""
        return self.tallies[1:]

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
        """Build the rows from arrays whose last axis has a place for each of `users`."""
        featureless = len(design) == 1
        tallies, weights, kept, rows = list_rows(counts, exposure, weights, featureless)
        if featureless:
            design = np.ones((1, len(weights)))
        elif len(kept) < len(users):
            design = design.take(kept, axis=1)
        return cls(tallies, weights, users.take(kept), rows, design, continuous)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """Combine parts that have no features into as few rows as give the same likelihood."""
        tallies = np.concatenate([part.tallies for part in parts], axis=1)
        weights = np.concatenate([part.weights for part in parts])
        users = np.arange(len(weights))
        return cls.of(tallies[1:], tallies[0], weights, users, parts[0].design, parts[0].continuous)

    def terms(self, coefficients: Floats) -> Floats:
        """Return `block_terms` for each set of the (sets, width, columns) coefficients."""
        row_parameters = parameters(coefficients[:, : len(self.tallies)], self.design)
        return block_terms(self.tallies, row_parameters, self.continuous)


class Membership(NamedTuple):
    """The result of the E step: how likely each user is to be in each segment."""

    prior: Floats
    """(segments, users) given features alone."""
    posterior: Floats
    """(segments, users) given the past too; NaN if no segment allows it."""
    scores: Floats
    """(users,) log-likelihoods."""
    terms: list[Floats]
    """Each block's `Evidence.terms`, with a set for every segment."""


@dataclass(frozen=True, eq=False)
class Batch:
    """The design and each block's evidence, for as many users as are worked on at once."""

    design: Floats
    """(columns, users)"""
    evidence: list[Evidence]

    def membership(self, coefficients: Floats) -> Membership:
        """Run the E step, under (segments, blocks + 1, width, columns) coefficients."""
        log_prior = log_weights(coefficients, self.design)
        joint = log_prior + np.zeros(self.design.shape[1])
        terms = [block.terms(coefficients[:, index]) for index, block in enumerate(self.evidence)]
        for block, row_terms in zip(self.evidence, terms, strict=True):
            add_at(joint, block.users, row_terms[:, 0].copy(), block.rows)
        posterior, scores = normalize(joint)
        return Membership(np.broadcast_to(np.exp(log_prior), joint.shape), posterior, scores, terms)


def batches(
    statistics: Statistics, layout: Layout, encoding: Encoding, segments: int = 1
) -> Iterator[Batch]:
    """Yield one or more batches in the users' order, each small enough for that many segments."""
    sampled_exposure = statistics.exposure[:: 1 + len(statistics) // 1000, layout.graph.edges[:, 0]]
    rows_per_user = 1 + np.count_nonzero(sampled_exposure) / max(len(sampled_exposure), 1)
    cells_per_user = rows_per_user * (segments * (4 + layout.width) + encoding.columns)
    budget = np.clip(_CELLS_PER_BLOCK * len(layout.sizes), _MIN_BATCH_CELLS, _MAX_BATCH_CELLS)
    size = 1 + int(budget / cells_per_user)
    for start in range(0, max(len(statistics), 1), size):
        users = statistics[start : start + size]
        design = encoding.design(users)
        yield Batch(design, list(_gather(users, layout, design)))


def _gather(statistics: Statistics, layout: Layout, design: Floats) -> Iterator[Evidence]:
    """Yield each block's evidence in turn.

    Only one state's edges are dense in memory at a time, for the users who have been in it.
    """
    graph = layout.graph
    visited = statistics.exposure.T != 0
    if graph.continuous:
        visited |= np.einsum("uij->iu", statistics.counts) > 0
    for source in np.unique(graph.edges[:, 0]):
        users = np.flatnonzero(visited[source])
        weights = np.ones(len(users))
        user_design = design.take(users, axis=1)
        outgoing = graph.edges[:, 0] == source
        counts, exposure = by_edge(statistics, graph, graph.edges[outgoing], users)
        block_size = layout.line[outgoing][-1]
        for first in range(0, len(counts), block_size):
            block = counts[first : first + block_size]
            yield Evidence.of(block, exposure[first], weights, users, user_design, graph.continuous)


def by_edge(statistics: Statistics, graph: Graph, edges: Ints, users: Ints) -> Floats:
    """Return (2, edges, users): counts and exposure. `edges` lists all those of some states."""
    return split_by_edge(
        _read_only(statistics.counts, np.int32),
        _read_only(statistics.exposure, np.float64),
        _read_only(graph.allowed, np.bool_),
        _read_only(edges, np.int64),
        graph.continuous,
        users,
    )


def _read_only(array: Array, dtype: DTypeLike) -> Array:
    """Return a view like the arrays from storage, as Numba compiles anew for each kind of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
