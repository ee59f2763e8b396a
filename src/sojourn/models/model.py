"""A fitted model: how chains vary between users, and what a user's past says about their own."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.models.evidence import by_edge, gather_evidence
from sojourn.models.mixing import Mixing
from sojourn.models.parameters import alpha_beta, finite_spread, to_coefficients
from sojourn.models.posterior import Posterior

FORMAT_VERSION = 1

Family = Literal["markov", "mixture"]


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    family: Family
    mean: Floats
    """(edges,) over the population, in the terms of `Mixing`."""
    spread: Floats
    """(edges,) likewise. It is infinite where each user takes an edge always or never."""
    log_likelihood: float
    """Of the data it was fitted to: the unpenalised total, in the statistics' unit of time."""
    converged: bool
    notes: tuple[str, ...] = ()
    """Sentences on the parameters that lie on a boundary."""

    def posterior(self, statistics: Statistics, past: bool = True) -> Posterior:
        """Each user's own distribution of chains, given their features and perhaps their past."""
        counts, exposure = by_edge(statistics, self.graph, self.graph.edges) * past
        mean, spread = self.mean[:, None], finite_spread(self.spread)[:, None]
        # The conjugate update of alpha and beta, times the spread so that zero is no special case.
        if self.graph.continuous:
            shrinkage = 1 + spread * counts
            mean = mean * shrinkage / (1 + spread * mean * exposure)
        else:
            shrinkage = 1 + spread * exposure
            mean = (mean + spread * counts) / shrinkage
        mixing = Mixing(self.graph, mean.T.copy(), (spread / shrinkage).T.copy())
        return Posterior(np.ones((len(statistics), 1)), (mixing,), statistics.state, statistics.key)

    def predict(self, statistics: Statistics, horizons: Floats, seed: int) -> Floats:
        """(users, horizons, states): where each user will be, given their past."""
        return self.posterior(statistics).distribution(horizons, seed=seed)

    def score(self, statistics: Statistics) -> Floats:
        """(users,) log-likelihoods: minus infinity for a past that the model rules out."""
        graph = self.graph
        scores = np.zeros(len(statistics))
        coefficients = to_coefficients(self.mean, self.spread, graph.continuous)
        for evidence, own in zip(gather_evidence(statistics, graph), coefficients, strict=True):
            scores += evidence.likelihood(own, graph.continuous)[0]
        possible = graph.allowed | np.diag(~graph.allowed.any(axis=1))
        scores[statistics.counts[:, ~possible].any(axis=1)] = -np.inf
        return scores

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON for `load_model`, in which null stands for infinity."""
        graph, states = self.graph, self.graph.states
        alpha, beta = alpha_beta(self.mean, self.spread, graph.continuous)
        columns = {"mean": self.mean, "spread": self.spread, "alpha": alpha, "beta": beta}
        return {
            "format_version": FORMAT_VERSION,
            "family": self.family,
            "continuous": graph.continuous,
            "log_likelihood": self.log_likelihood,
            "converged": self.converged,
            "notes": list(self.notes),
            "states": list(states),
            "allowed": {
                state: [states[target] for target in np.flatnonzero(targets)]
                for state, targets in zip(states, graph.allowed, strict=True)
            },
            "edges": [
                {"source": states[source], "target": states[target]}
                | {
                    name: float(values[edge]) if np.isfinite(values[edge]) else None
                    for name, values in columns.items()
                }
                for edge, (source, target) in enumerate(graph.edges)
            ],
        }
