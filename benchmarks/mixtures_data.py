"""Simulated users for the benchmark of mixtures."""

import numpy as np

from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.models.mixture.mixing import Mixing

FULL = Graph(("free", "inactive", "paid"), np.ones((3, 3), bool), False)
CYCLIC = Graph(FULL.states, ~np.eye(3, dtype=bool), True)
# The paper's Figure 1: transplant, recovery, adverse event, both, relapse and death.
_EBMT_MOVES = "011011 000111 000111 000011 000000 000000"
EBMT = Graph(tuple("123456"), np.array([*map(list, _EBMT_MOVES.split())]) == "1", True)

# By state and stick. Most users stay where they are.
_ALPHA = np.array([[4.0, 2.0], [0.6, 6.0], [0.5, 0.4]])
_BETA = np.array([[1.5, 1.0], [4.0, 0.5], [7.0, 6.0]])


def keys(users):
    return np.random.default_rng(0).integers(2**64, size=users, dtype=np.uint64)


def customers(users, features=0, steps=20):
    """Statistics on FULL, from a generalized Dirichlet mixture that is log-linear in features."""
    random = np.random.default_rng(0)
    design = random.normal(size=(users, features))
    effects = np.einsum("ud,pdij->puij", design, random.normal(0, 0.15, (2, features, 3, 2)))
    shares = random.beta(_ALPHA * np.exp(effects[0]), _BETA * np.exp(effects[1]))
    below = 1 - np.cumprod(1 - shares, axis=2)
    everyone, state = np.arange(users), random.integers(3, size=users)
    counts = np.zeros((users, 3, 3), np.int32)
    for _ in range(steps):
        later = (random.random((users, 1)) > below[everyone, state]).sum(axis=1)
        counts[everyone, state, later] += 1
        state = later
    columns = {f"x{index}": column.copy() for index, column in enumerate(design.T)}
    exposure = counts.sum(axis=2, dtype=float)
    return Statistics(counts, exposure, state.astype(np.int32), keys(users), columns)


def distinct_users(graph, users, horizon):
    """A `Mixing` in which no two users are alike, and for each a state that they can leave."""
    random = np.random.default_rng(0)
    differences = random.lognormal(0, 0.5, (2, users, len(graph.edges)))
    state = random.choice(np.flatnonzero(graph.allowed.any(axis=1)), users)
    if graph.continuous:
        # Shapes are about 1, and each edge would be taken about twice by the horizon.
        return Mixing(graph, 2 / horizon * differences[0], differences[1]), state
    alpha, beta = _ALPHA.ravel() * differences[0], _BETA.ravel() * differences[1]
    return Mixing(graph, alpha / (alpha + beta), 1 / (alpha + beta)), state
