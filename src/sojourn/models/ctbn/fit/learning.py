"""A network from users' observations: its graph, its rates, and how those differ between users."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sojourn.core import progress
from sojourn.core.arrays import Floats, Keys
from sojourn.core.errors import DataError
from sojourn.core.graph import Graph
from sojourn.core.observations import Observations, join_observations
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.inference.passes import side_by_side
from sojourn.kernels.ctbn.personal_rates import draw_rates
from sojourn.models.ctbn.completion import complete, is_whole
from sojourn.models.ctbn.declared import Declared
from sojourn.models.ctbn.fit.rates import Chunk, Estimate, Learner, maximize
from sojourn.models.ctbn.fit.structure import search_parents
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.network import Network
from sojourn.models.mixture.fit.fitting import fit_mixture

MAX_USERS, MAX_HIDDEN_USERS = 200_000, 10_000

_CHUNKS, _SEARCHES, _ALTERNATIONS = 8, 3, 12
_PRIOR_JUMPS, _NO_PRIOR = 0.5, 1e-9
_LEAST_JUMPS, _MOST_SPREAD, _MOST_TALLIES = 20, 20.0, 30_000_000


def fit_network(
    declared: Sequence[Declared],
    observations: Observations,
    key: Keys,
    options: ModelOptions,
    threads: int | None = None,
) -> NetworkModel:
    """With family "markov" all users share the rates, which are those of maximum likelihood."""
    hidden = not is_whole(observations, len(declared)).all()
    if hidden:
        observations, key = observations.select(slice(MAX_HIDDEN_USERS)), key[:MAX_HIDDEN_USERS]
    prior, seed = _NO_PRIOR if options.family == "markov" else _PRIOR_JUMPS, options.seed
    declared, start = _crude(declared, observations)
    parts = np.array_split(np.arange(len(key)), min(_CHUNKS, len(key)))
    learner = Learner([Chunk(observations.select(it), key[it]) for it in parts], prior, threads)
    if hidden:
        _check_possible(start, observations, key)

    def rebuilt(parents: Sequence[tuple[int, ...]], paths: Observations) -> Estimate:
        pairs = zip(Network.of(declared, parents).variables, start.variables, strict=True)
        network = Network(tuple(replace(it, initial=known.initial) for it, known in pairs))
        statistics = network.tally(paths)[0]
        # EM cannot raise a rate from zero, so it starts with the prior's share of each.
        return Estimate(
            maximize(network, statistics, _PRIOR_JUMPS if hidden else prior), statistics, True
        )

    progress.begin("Learning the network")
    estimate, paths, parents = Estimate(start, start.rates, False), observations, None
    for search in range(_SEARCHES if hidden else 1):
        if hidden:
            network = learner.fit(estimate.network, seed, 1e-4).network
            paths = join_observations(learner.paths(network, seed + search))
        parents, before = search_parents(declared, paths, threads), parents
        if parents == before:
            break
        estimate = rebuilt(parents, paths)
    if hidden:
        estimate = learner.fit(estimate.network, seed)

    network, notes = estimate.network, [f"The network was learned from {len(key):,} users."]
    if estimate.log_evidence is None:
        score = float(
            estimate.statistics
            @ np.where(network.rates > 0, np.log(np.abs(network.rates) + 1e-300), network.rates)
        )
        notes += ["log_likelihood is that of sampled paths, as the joint space is large."] * hidden
    else:
        score = estimate.log_evidence - _log_initial(network, observations)
    model = NetworkModel(
        network,
        0 * network.rates,
        estimate.statistics,
        score,
        bool(estimate.converged),
        tuple(notes),
    )
    if options.family == "markov":
        return model
    if not hidden:
        return _with_spread(model, observations, threads)
    return _alternate(model, learner, seed)


def _crude(declared: Sequence[Declared], seen: Observations) -> tuple[list[Declared], Network]:
    """The possible moves, and a network with no edges whose rates count the changes seen."""
    user = seen.user
    settled, variables = [], []
    for index, it in enumerate(declared):
        rows, size = np.flatnonzero(seen.variable == index), len(it.states)
        state, first = seen.state[rows].astype(np.int64), np.diff(user[rows], prepend=-1) != 0
        changes = np.bincount((state[:-1] * size + state[1:])[~first[1:]], None, size**2).reshape(
            size, size
        )
        moves = ~np.eye(size, dtype=bool)
        left = (changes * moves).any(axis=1, keepdims=True)
        settled.append(it._replace(allowed=left & moves if it.allowed is None else it.allowed))
        [variable] = Network.of(settled[-1:], [()]).variables
        initial = np.bincount(state[first], None, size) + 0.5
        rates = variable.rates * (changes + 1) * size / (seen.end.sum() or 1)
        variables.append(replace(variable, initial=initial / initial.sum(), rates=rates))
    network = Network(tuple(variables))
    return settled, network.with_rates(network.rates)


def _check_possible(network: Network, seen: Observations, key: Keys) -> None:
    if impossible := int(complete(network, seen, key, 0)[1].sum()):
        raise DataError(
            f"{impossible:,} users are seen to change state in a way that `allowed` rules out, "
            "even through other states. Add the move, or correct the rows."
        )


def _log_initial(network: Network, seen: Observations) -> float:
    known = seen.time == 0
    return sum(
        float(np.log(it.initial[seen.state[known & (seen.variable == index)]]).sum())
        for index, it in enumerate(network.variables)
    )


def _with_spread(model: NetworkModel, paths: Observations, threads: int | None) -> NetworkModel:
    """The paper's gamma mixture, for each variable under each configuration of its parents."""
    network = model.network
    paths = paths.select(slice(max(1_000, _MOST_TALLIES // len(network.rates))))
    mean, spread, tallies = network.rates.copy(), 0 * network.rates, network.tally(paths, each=True)
    work = [
        partial(_fit_spreads, variable.states, own[:, given], means[given], spreads[given])
        for variable, own, means, spreads in zip(
            network.variables, *map(network.by_variable, (tallies, mean, spread)), strict=True
        )
        for given in range(len(variable.rates))
    ]
    side_by_side(work, threads)
    return replace(model, network=network.with_rates(mean), spread=spread)


def _fit_spreads(states: tuple[str, ...], tallies: Floats, mean: Floats, spread: Floats) -> None:
    """Set the mean and spread of the moves that were made often enough to show them."""
    exposure = tallies.diagonal(axis1=1, axis2=2)
    often = (mean > 0) & ((tallies * (exposure > 0)[:, :, None]).sum(axis=0) >= _LEAST_JUMPS)
    if not often.any():
        return
    users, graph = np.flatnonzero(exposure.any(axis=1)), Graph(states, often, continuous=True)
    counts = (tallies[users] * often).astype(np.int32)
    statistics = Statistics(
        counts, exposure[users], np.zeros(len(users), np.int32), users.astype(np.uint64)
    )
    model = fit_mixture([lambda: statistics], graph, ModelOptions(period="continuous"), threads=1)
    means, spreads = model.layout.moments(model.coefficients[0], np.ones((1, 1)))
    # A few jumps after almost no time give a huge spread and a meaningless mean.
    sound = (spreads[:, 0] < _MOST_SPREAD) & model.converged
    source, target = graph.edges[sound].T
    mean[source, target], spread[source, target] = means[sound, 0], spreads[sound, 0]


def _alternate(model: NetworkModel, learner: Learner, seed: int) -> NetworkModel:
    """Paths given each user's rates, the mixture given the paths, and rates given both."""
    progress.begin("Learning users' own rates", _ALTERNATIONS)
    fits, paths, rates = [model], None, None
    for number in range(_ALTERNATIONS):
        paths = learner.paths(model.network, seed + number, paths, rates)
        fits.append(fitted := _with_spread(model, join_observations(paths), learner.threads))
        rates = [
            draw_rates(
                *fitted.personal(model.network.tally(own, each=True)),
                model.network.diagonal,
                chunk.key,
                seed + number,
            )
            for own, chunk in zip(paths, learner.chunks, strict=True)
        ]
        progress.advance(1)
    last = fits[-_ALTERNATIONS // 2 :]
    mean, spread = np.mean([(it.network.rates, it.spread) for it in last], axis=0)
    return replace(model, network=model.network.with_rates(mean), spread=spread)
