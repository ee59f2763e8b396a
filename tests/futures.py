"""Slow, obvious state distributions for one user. Nothing here imports the package."""

import numpy as np
from scipy.linalg import expm


def _sticks(allowed):
    """For each state: the (target, column) of its sticks, and the target that takes the rest."""
    column = 0
    for state, row in enumerate(allowed):
        *targets, last = np.flatnonzero(row).tolist() or [state]
        yield [(target, column + place) for place, target in enumerate(targets)], last
        column += len(targets)


def urn_paths(allowed, mean, spread, start, steps):
    """Every path (paths, 1 + steps) and its chance, each move adding a ball to the Pólya urn."""
    sticks = list(_sticks(allowed))
    counts = np.zeros(allowed.shape)
    found = {}

    def walk(path, chance):
        if len(path) > steps:
            found[path] = chance
            return
        state = path[-1]
        choices, last = sticks[state]
        moves = []
        for target, edge in choices:
            taken, offered = counts[state, target], counts[state, target:].sum()
            share = (mean[edge] + taken * spread[edge]) / (1 + offered * spread[edge])
            moves.append((target, chance * share))
            chance *= 1 - share
        for target, part in [*moves, (last, chance)]:
            counts[state, target] += 1
            walk((*path, target), part)
            counts[state, target] -= 1

    for state in np.flatnonzero(start):
        walk((state,), start[state])
    return np.array(list(found)), np.array(list(found.values()))


def urn(allowed, mean, spread, start, steps):
    """(steps, states)."""
    paths, chances = urn_paths(allowed, mean, spread, start, steps)
    return np.array([np.bincount(states, chances, len(allowed)) for states in paths.T[1:]])


def jump_paths(allowed, rates, start, horizon):
    """Time in each state (chains, states) and the last state, of one path per row of rates."""
    rng, size = np.random.default_rng(0), len(rates)
    matrix = np.zeros((size, *allowed.shape))
    matrix[:, allowed] = rates
    state, left = rng.choice(len(start), size, p=start), np.full(size, float(horizon))
    spent = np.zeros((size, len(start)))
    while len(rows := np.flatnonzero(left > 0)):
        with np.errstate(divide="ignore"):
            clocks = rng.exponential(size=(len(rows), len(start))) / matrix[rows, state[rows]]
        wait = np.minimum(clocks.min(axis=1), left[rows])
        spent[rows, state[rows]] += wait
        left[rows] -= wait
        state[rows] = np.where(left[rows] > 0, clocks.argmin(axis=1), state[rows])
    return spent, state


def chains(allowed, continuous, values, start, horizons):
    """(chains, horizons, states), from each chain's rates or shares of sticks (chains, edges)."""
    matrix = np.zeros((len(values), *allowed.shape))
    if continuous:
        matrix[:, allowed] = values
        matrix -= np.eye(len(allowed)) * matrix.sum(axis=2, keepdims=True)
        return np.stack([start @ expm(matrix * span) for span in horizons], axis=1)
    for state, (choices, last) in enumerate(_sticks(allowed)):
        for target, edge in choices:
            matrix[:, state, target] = values[:, edge] * (1 - matrix[:, state].sum(axis=1))
        matrix[:, state, last] = 1 - matrix[:, state].sum(axis=1)
    return np.stack([start @ np.linalg.matrix_power(matrix, int(t)) for t in horizons], axis=1)


def monte_carlo(allowed, continuous, mean, spread, start, horizons, draws):
    """The mean over independent chains, and its standard error."""
    rng, size = np.random.default_rng(0), (draws, len(mean))
    if continuous:
        values = rng.gamma(1 / spread, mean * spread, size)
    else:
        values = rng.beta(mean / spread, (1 - mean) / spread, size)
    results = chains(allowed, continuous, values, start, horizons)
    return results.mean(axis=0), results.std(axis=0) / np.sqrt(draws)
