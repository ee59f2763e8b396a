"""The distribution of a chain's parameters: what every family fits, updates and predicts from."""

from dataclasses import dataclass

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph


@dataclass(frozen=True, eq=False)
class Mixing:
    """Independent distributions for each row (a user) and each of `graph.edges`.

    In discrete time, the share of the remaining stick that an edge takes is Beta(a, b), with
    `mean = a / (a + b)` and `spread = 1 / (a + b)`. In continuous time, its rate is Gamma(a, b),
    with `mean = a / b` and `spread = 1 / a`. A spread of zero is a plain Markov chain, and a mean
    may lie on the boundary.
    """

    graph: Graph
    mean: Floats
    """(rows, edges) float64."""
    spread: Floats
    """(rows, edges) float64."""


def updated(
    mean: Floats, spread: Floats, counts: Floats, exposure: Floats, continuous: bool
) -> tuple[Floats, Floats]:
    """The conjugate update of alpha and beta, times the spread so that zero is no exception."""
    if continuous:
        shrinkage = 1 + spread * counts
        return mean * shrinkage / (1 + spread * mean * exposure), spread / shrinkage
    shrinkage = 1 + spread * exposure
    return (mean + spread * counts) / shrinkage, spread / shrinkage
