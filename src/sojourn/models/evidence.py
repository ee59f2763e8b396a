"""What users' statistics say about each edge. The likelihood is a product over edges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from sojourn.core.arrays import Array, Floats, Ints
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.kernels.evidence import merge_rows, split_by_edge
from sojourn.kernels.likelihood import edge_likelihood


@dataclass(frozen=True, eq=False)
class Evidence:
    """One edge's data, as (rows,) float64 arrays. A row stands for `weights` users."""

    counts: Floats
    exposure: Floats
    """Time at risk; in discrete time, the moves that reached this edge's share of the stick."""
    weights: Floats

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def design(self) -> Floats:
        """(rows, columns): what both parameters are linear in, which is an intercept alone."""
        return np.ones((len(self), 1))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*((part.counts, part.exposure, part.weights) for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def merged(self) -> Self:
        """The same likelihood from as few rows as possible."""
        return type(self)(*merge_rows(self.counts, self.exposure, self.weights))

    def likelihood(self, coefficients: Floats, continuous: bool) -> tuple[Floats, Floats, Floats]:
        """Each row's log-likelihood, and the gradient and Hessian of their weighted sum."""
        return edge_likelihood(
            self.counts, self.exposure, self.weights, self.design, coefficients, continuous
        )


def gather_evidence(statistics: Statistics, graph: Graph) -> Iterator[Evidence]:
    """For each of `graph.edges`, a row per user. One state's edges are in memory at a time."""
    weights = np.ones(len(statistics))
    for source in range(len(graph.states)):
        edges = graph.edges[graph.edges[:, 0] == source]
        if len(edges):
            for counts, exposure in zip(*by_edge(statistics, graph, edges), strict=True):
                yield Evidence(counts, exposure, weights)


def by_edge(statistics: Statistics, graph: Graph, edges: Ints) -> Floats:
    """(2, edges, users): counts and exposure, for all the edges of some states."""
    return split_by_edge(
        _uniform(statistics.counts, np.int32),
        _uniform(statistics.exposure, np.float64),
        _uniform(graph.allowed, np.bool_),
        _uniform(edges, np.int64),
        graph.continuous,
    )


def _uniform(array: Array, dtype: DTypeLike) -> Array:
    """Read-only like the arrays from storage, because Numba compiles each kind of array anew."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
