"""Users for the fitting tests, and the paper's likelihoods as it prints them."""

import csv
from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.special import betaln, gammaln

from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.inference import fit

from support import shared


def users(counts, exposure=None):
    """Statistics; in discrete time unless the exposure is given."""
    counts = np.asarray(counts, np.int32)
    exposure = np.asarray(counts.sum(axis=2) if exposure is None else exposure, float)
    size = len(counts)
    return Statistics(counts, exposure, np.zeros(size, np.int32), np.arange(size, dtype=np.uint64))


def graph_of(allowed, continuous=False):
    return Graph(tuple("abcdef"[: len(allowed)]), np.array(allowed, bool), continuous)


def one_edge(counts, exposure, continuous):
    """Users and a graph whose only edge leads from "b" to "a"."""
    moves = np.zeros((len(counts), 2, 2))
    moves[:, 1, 0] = counts
    if continuous:
        times = np.column_stack([np.zeros(len(counts)), exposure])
        return users(moves, times), graph_of([[0, 0], [1, 0]], continuous)
    moves[:, 1, 1] = np.subtract(exposure, counts)
    return users(moves), graph_of([[1, 0], [1, 1]])


def fitted(statistics, graph, family="mixture", parts=1, threads=None, penalty=None, **options):
    """With every feature that the statistics have."""
    partitions = [partial(statistics.__getitem__, slice(i, None, parts)) for i in range(parts)]
    options |= {"family": family, "features": tuple(statistics.features)}
    options = ModelOptions(period="continuous" if graph.continuous else "day", **options)
    return fit(partitions, graph, options, threads=threads, penalty=penalty)


def column(records, name):
    """One entry of each record of effects, with NaN for None."""
    return np.array([record[name] for record in records], float)


def moments(model):
    """(2, segments * edges): the means and the spreads."""
    return np.array([column(model.effects(), name) for name in ("mean", "spread")])


def drawn(mean, spread, continuous, random):
    """Users of `one_edge`, each with the mean and spread given for them."""
    exposure = random.integers(5, 40, len(mean))
    if continuous:
        counts = random.poisson(exposure * random.gamma(1 / spread, mean * spread))
    else:
        counts = random.binomial(exposure, random.beta(mean / spread, (1 - mean) / spread))
    return one_edge(counts, exposure, continuous)


def from_paths(paths, continuous):
    """Statistics of lists of (time, state), and the graph of the moves seen."""
    states = sorted({state for path in paths for _, state in path})
    counts = np.zeros((len(paths), len(states), len(states)))
    exposure = np.zeros((len(paths), len(states)))
    for user, path in enumerate(paths):
        for (start, source), (end, target) in pairwise(path):
            exposure[user, states.index(source)] += float(end) - float(start) if continuous else 1
            if source != target or not continuous:
                counts[user, states.index(source), states.index(target)] += 1
    return users(counts, exposure), Graph(tuple(states), counts.any(axis=0), continuous)


def from_shared(name, continuous):
    """A file that is sorted in time, with user, time and state as its first columns."""
    paths = defaultdict(list)
    with shared(name).open() as file:
        for user, time, state, *_ in list(csv.reader(file))[1:]:
            paths[user].append((time, state))
    return from_paths(list(paths.values()), continuous)


def simulated(continuous, size=400, seed=0):
    """Three states with spread on every edge; a fifth of the users were never in each state."""
    random = np.random.default_rng(seed)
    present = random.random((size, 3)) < 0.8
    if continuous:
        allowed = ~np.eye(3, dtype=bool)
        exposure = random.exponential(10, (size, 3)) * present
        rates = random.gamma(2, 1 / 4, (size, 3, 3)) * allowed
        return users(random.poisson(rates * exposure[..., None]), exposure), graph_of(allowed, True)
    steps = random.integers(1, 30, (size, 3)) * present
    counts = random.multinomial(steps, random.dirichlet([1, 2, 3], (size, 3)))
    return users(counts), graph_of(np.ones((3, 3)))


def paper_factor(counts, exposure, alpha, beta, continuous):
    """One edge's log factor of eq. 5 or eq. 2."""
    if continuous:
        normaliser = alpha * np.log(beta) - gammaln(alpha)
        return gammaln(alpha + counts) - (alpha + counts) * np.log(beta + exposure) + normaliser
    return betaln(alpha + counts, beta + exposure - counts) - betaln(alpha, beta)


def cut_short(users, period):
    """Made-up users who began before a period, without their entries from then on."""
    past = users.sequences
    kept = np.flatnonzero(past.first < period)
    shorter = past.shortened(kept, (np.minimum(past.end, period) - past.first)[kept])
    features = {name: values[kept] for name, values in users.features.items()}
    return Statistics.of_sequences(shorter, users.counts.shape[1], users.key[kept], features)
