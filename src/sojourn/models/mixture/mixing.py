"""The distribution of a chain's parameters: what every family fits, updates and predicts from."""

from dataclasses import dataclass

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph


@dataclass(frozen=True, eq=False)
class Mixing:
    """Independent distributions for each row (a user) and each of `graph.edges`.

    In discrete time a state's edges break a stick: each in turn takes a share of the probability
    that the earlier ones left, and the state's last move, which has no edge, takes the rest.

    That share is Beta(a, b), with `mean = a / (a + b)` and `spread = 1 / (a + b)`. In continuous
    time, an edge's rate is Gamma(a, b), with `mean = a / b` and `spread = 1 / a`. A spread of zero
    is a plain Markov chain, and a mean may lie on the boundary.
    """

    graph: Graph
    mean: Floats
    """(rows, edges) float64."""
    spread: Floats
    """(rows, edges) float64."""


def conjugate_update(
    mean: Floats, spread: Floats, counts: Floats, exposure: Floats, continuous: bool
) -> tuple[Floats, Floats]:
    """Return the posterior mean and spread, given counts and exposure of a matching shape.

    This is the conjugate update of a and b, multiplied through by the spread so that a spread of
    zero needs no special case.
    """
    if continuous:
        shrinkage = 1 + spread * counts
        return mean * shrinkage / (1 + spread * mean * exposure), spread / shrinkage
    shrinkage = 1 + spread * exposure
    return (mean + spread * counts) / shrinkage, spread / shrinkage
