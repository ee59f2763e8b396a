"""A mixture's chains as a whole: their mean, and what they become when some states are final."""

from dataclasses import replace

import numpy as np

from sojourn.core.arrays import Bools, Floats
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction.topology import list_moves


def mean_matrix(mixing: Mixing) -> Floats:
    """(users, states, states): the mean transition matrix, or in continuous time the generator."""
    graph = mixing.graph
    states = len(graph.states)
    matrix = np.zeros((len(mixing.mean), states, states))
    matrix[:, *graph.edges.T] = mixing.mean
    moves = list_moves(graph)
    remainder_target = moves.target[moves.edge < 0]
    if graph.continuous:
        matrix[:, range(states), remainder_target] -= matrix.sum(axis=2)
        return matrix
    # Sticks are independent, so the mean of their product is the product of their means.
    matrix[:, range(states), remainder_target] = 1
    matrix[:, :, 1:] *= np.cumprod(1 - matrix[:, :, :-1], axis=2)
    return matrix


def stopped(mixing: Mixing, final: Bools) -> Mixing:
    """Return the same chains, made never to leave the states that `final` (states,) marks."""
    graph = mixing.graph
    kept = ~final[graph.edges[:, 0]]
    graph = replace(graph, allowed=graph.allowed & ~final[:, None])
    return Mixing(graph, mixing.mean.compress(kept, axis=1), mixing.spread.compress(kept, axis=1))
