"""The log-likelihood of all users, from merged evidence or from a pass over the partitions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.inference.newton import Derivatives
from sojourn.inference.passes import Partition, fold
from sojourn.models.evidence import Evidence, gather_evidence


@dataclass(frozen=True, eq=False)
class Likelihood:
    graph: Graph
    evidence: list[Evidence] | None
    partitions: Sequence[Partition]
    threads: int | None

    def __call__(self, edges: Ints, points: Floats) -> Derivatives:
        """For each row of coefficients, that of the edge with the index given. Edges may repeat."""
        if self.evidence is not None:
            return _evaluate(self.graph, edges, points, self.evidence)
        evaluate = partial(_evaluate_partition, self.graph, edges, points)
        return fold(self.partitions, evaluate, _add, self.threads)


def _evaluate(graph: Graph, edges: Ints, points: Floats, data: Iterable[Evidence]) -> Derivatives:
    count, size = points.shape
    value, gradient, hessian = (
        np.zeros(count),
        np.zeros((count, size)),
        np.zeros((count, size, size)),
    )
    problems: dict[int, list[int]] = {}
    for problem, edge in enumerate(edges.tolist()):
        problems.setdefault(edge, []).append(problem)
    for edge, evidence in enumerate(data):
        for problem in problems.get(edge, ()):
            rows, gradient[problem], hessian[problem] = evidence.likelihood(
                points[problem], graph.continuous
            )
            value[problem] = (rows * evidence.weights).sum()
    return Derivatives(value, gradient, hessian)


def _evaluate_partition(
    graph: Graph, edges: Ints, points: Floats, statistics: Statistics
) -> Derivatives:
    return _evaluate(graph, edges, points, gather_evidence(statistics, graph))


def _add(parts: list[Derivatives]) -> Derivatives:
    return Derivatives(*(np.sum(terms, axis=0) for terms in zip(*parts, strict=True)))
