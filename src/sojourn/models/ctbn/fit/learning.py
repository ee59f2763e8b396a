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
from sojourn.inference.passes import run_in_parallel
from sojourn.kernels.ctbn.personal_rates import draw_rates
from sojourn.models.ctbn.completion import complete, is_whole
from sojourn.models.ctbn.declared import DeclaredVariable
from sojourn.models.ctbn.fit.rates import Chunk, Estimate, HiddenPathFitter, maximize
from sojourn.models.ctbn.fit.structure import search_parents
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.network import Network
from sojourn.models.mixture.fit.fitting import fit_mixture

MAX_HIDDEN_USERS = 10_000
"""The most users to learn from, if any path is partly hidden."""

_CHUNKS = 8
_SEARCHES = 3
"""The most times that hidden paths are drawn and the graph is searched for again."""
_SEARCH_TOLERANCE = 1e-4
"""The tolerance of EM between searches, where rough rates are enough."""
_ALTERNATIONS = 12
_PRIOR_JUMPS = 0.5
_NO_PRIOR = 1e-9
_LEAST_JUMPS = 20
"""A move that is made fewer times than this gets no spread."""
_MOST_SPREAD = 20.0
_MOST_TALLIES = 30_000_000
"""The most users times cells from which spreads are fitted."""


def fit_network(
    declared: Sequence[DeclaredVariable],
    observations: Observations,
    key: Keys,
    options: ModelOptions,
    threads: int | None = None,
) -> NetworkModel:
    """Learn the graph, the mean rates and their spreads from each user's `observations`.

    `key` identifies the users, for their random draws. With the family "markov" in `options`, all
    users share the rates, which are those of maximum likelihood.
    """
    hidden = not is_whole(observations, len(declared)).all()
    if hidden:
        observations = observations.select(slice(MAX_HIDDEN_USERS))
        key = key[:MAX_HIDDEN_USERS]
    prior = _NO_PRIOR if options.family == "markov" else _PRIOR_JUMPS
    seed = options.seed
    declared, start = _starting_network(declared, observations)
    parts = np.array_split(np.arange(len(key)), min(_CHUNKS, len(key)))
    fitter = HiddenPathFitter(
        [Chunk(observations.select(users), key[users]) for users in parts], prior, threads
    )
    if hidden:
        _check_possible(start, observations, key)

    def with_parents(parents: Sequence[tuple[int, ...]], paths: Observations) -> Estimate:
        pairs = zip(Network.of(declared, parents).variables, start.variables, strict=True)
        network = Network(
            tuple(replace(variable, initial=crude.initial) for variable, crude in pairs)
        )
        statistics = network.tally(paths)[0]
        # EM cannot raise a rate from zero, so it starts with the prior's share of each.
        network = maximize(network, statistics, _PRIOR_JUMPS if hidden else prior)
        return Estimate(network, statistics, converged=True)

    progress.begin("Learning the network")
    estimate = Estimate(start, start.rates, converged=False)
    paths = observations
    parents = None
    for search in range(_SEARCHES if hidden else 1):
        if hidden:
            network = fitter.fit(estimate.network, seed, _SEARCH_TOLERANCE).network
            paths = join_observations(fitter.paths(network, seed + search))
        previous_parents = parents
        parents = search_parents(declared, paths, threads)
        if parents == previous_parents:
            break
        estimate = with_parents(parents, paths)
    if hidden:
        estimate = fitter.fit(estimate.network, seed)

    network = estimate.network
    notes = [f"The network was learned from {len(key):,} users."]
    if estimate.log_evidence is None:
        log_likelihood = float(
            estimate.statistics
            @ np.where(network.rates > 0, np.log(np.abs(network.rates) + 1e-300), network.rates)
        )
        if hidden:
            notes.append("log_likelihood is that of sampled paths, as the joint space is large.")
    else:
        log_likelihood = estimate.log_evidence - _log_initial(network, observations)
    model = NetworkModel(
        network,
        np.zeros_like(network.rates),
        estimate.statistics,
        log_likelihood,
        bool(estimate.converged),
        tuple(notes),
    )
    if options.family == "markov":
        return model
    if not hidden:
        return _with_spread(model, observations, threads)
    return _with_spread_from_hidden_paths(model, fitter, seed)


def _starting_network(
    declared: Sequence[DeclaredVariable], observations: Observations
) -> tuple[list[DeclaredVariable], Network]:
    """The variables with their allowed moves filled in, and a first network with no edges.

    Its rates count the changes between one row and the next. Unless the job lists the moves, a
    state that is ever left may be left for any other.
    """
    user = observations.user
    settled = []
    variables = []
    for index, declaration in enumerate(declared):
        rows = np.flatnonzero(observations.variable == index)
        size = len(declaration.states)
        state = observations.state[rows].astype(np.int64)
        is_first = np.diff(user[rows], prepend=-1) != 0
        pairs = (state[:-1] * size + state[1:])[~is_first[1:]]
        changes = np.bincount(pairs, minlength=size**2).reshape(size, size)
        moves = ~np.eye(size, dtype=bool)
        ever_left = (changes * moves).any(axis=1, keepdims=True)
        settled.append(
            declaration._replace(
                allowed=ever_left & moves if declaration.allowed is None else declaration.allowed
            )
        )
        [variable] = Network.of(settled[-1:], [()]).variables
        initial = np.bincount(state[is_first], minlength=size) + 0.5
        rates = variable.rates * (changes + 1) * size / (observations.end.sum() or 1)
        variables.append(replace(variable, initial=initial / initial.sum(), rates=rates))
    network = Network(tuple(variables))
    return settled, network.with_rates(network.rates)


def _check_possible(network: Network, observations: Observations, key: Keys) -> None:
    _, is_impossible = complete(network, observations, key, seed=0)
    impossible = int(is_impossible.sum())
    if impossible:
        raise DataError(
            f"{impossible:,} users are seen to change state in a way that `allowed` rules out, "
            "even through other states. Add the move, or correct the rows."
        )


def _log_initial(network: Network, observations: Observations) -> float:
    """The log chance of the states that are observed at time 0."""
    at_start = observations.time == 0
    return sum(
        float(
            np.log(
                variable.initial[observations.state[at_start & (observations.variable == index)]]
            ).sum()
        )
        for index, variable in enumerate(network.variables)
    )


def _with_spread(model: NetworkModel, paths: Observations, threads: int | None) -> NetworkModel:
    """Fit a gamma distribution of each rate over users, from whole `paths`.

    Each variable, under each configuration of its parents, is fitted as a mixture model of its own.
    """
    network = model.network
    paths = paths.select(slice(max(1_000, _MOST_TALLIES // len(network.rates))))
    mean = network.rates.copy()
    spread = np.zeros_like(network.rates)
    tallies = network.tally(paths, each=True)
    work = [
        partial(
            _fit_spreads,
            variable.states,
            by_user[:, configuration],
            means[configuration],
            spreads[configuration],
        )
        for variable, by_user, means, spreads in zip(
            network.variables, *map(network.by_variable, (tallies, mean, spread)), strict=True
        )
        for configuration in range(len(variable.rates))
    ]
    run_in_parallel(work, threads)
    return replace(model, network=network.with_rates(mean), spread=spread)


def _fit_spreads(states: tuple[str, ...], tallies: Floats, mean: Floats, spread: Floats) -> None:
    """Set the mean and spread of the moves that were made often enough to show them."""
    exposure = tallies.diagonal(axis1=1, axis2=2)
    often = (mean > 0) & ((tallies * (exposure > 0)[:, :, None]).sum(axis=0) >= _LEAST_JUMPS)
    if not often.any():
        return
    users = np.flatnonzero(exposure.any(axis=1))
    graph = Graph(states, often, continuous=True)
    counts = (tallies[users] * often).astype(np.int32)
    statistics = Statistics(
        counts, exposure[users], np.zeros(len(users), np.int32), users.astype(np.uint64)
    )
    model = fit_mixture([lambda: statistics], graph, ModelOptions(period="continuous"), threads=1)
    means, spreads = model.layout.moments(model.coefficients[0], np.ones((1, 1)))
    # A few jumps after almost no time give a huge spread and a meaningless mean.
    reliable = (spreads[:, 0] < _MOST_SPREAD) & model.converged
    source, target = graph.edges[reliable].T
    mean[source, target] = means[reliable, 0]
    spread[source, target] = spreads[reliable, 0]


def _with_spread_from_hidden_paths(
    model: NetworkModel, fitter: HiddenPathFitter, seed: int
) -> NetworkModel:
    """Fit the spreads by stochastic EM, and average the later half of its rounds.

    Each round draws paths given each user's rates, fits the gamma distributions to the paths, and
    draws each user's rates given both.
    """
    progress.begin("Learning users' own rates", _ALTERNATIONS)
    fits = [model]
    paths = None
    rates = None
    for number in range(_ALTERNATIONS):
        paths = fitter.paths(model.network, seed + number, paths, rates)
        fitted = _with_spread(model, join_observations(paths), fitter.threads)
        fits.append(fitted)
        rates = [
            draw_rates(
                *fitted.personal(model.network.tally(chunk_paths, each=True)),
                model.network.diagonal,
                chunk.key,
                seed + number,
            )
            for chunk_paths, chunk in zip(paths, fitter.chunks, strict=True)
        ]
        progress.advance(1)
    last = fits[-_ALTERNATIONS // 2 :]
    mean, spread = np.mean([(fit.network.rates, fit.spread) for fit in last], axis=0)
    return replace(model, network=model.network.with_rates(mean), spread=spread)
