"""A fitted model: how chains vary between users, and what a user's past says about their own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.models.features import Encoding
from sojourn.models.forecaster import rule_out
from sojourn.models.mixture.effects import Record, edge_effects, segment_effects
from sojourn.models.mixture.evidence import batches, by_edge
from sojourn.models.mixture.layout import Layout, MixtureKind, log_weights
from sojourn.models.mixture.mixing import Mixing, updated
from sojourn.models.mixture.posterior import Posterior
from sojourn.models.saved import header


@dataclass(frozen=True, eq=False)
class MixtureModel:
    layout: Layout
    encoding: Encoding
    coefficients: Floats
    """As `sojourn.models.mixture.layout` describes them. The largest segment is first."""
    errors: Floats
    """Standard errors of `Layout.readable`, or NaN where there is none, as on a boundary."""
    shares: Floats
    """(segments,) of the users that it was fitted to."""
    log_likelihood: float
    """Of the data it was fitted to: the unpenalised total, in the statistics' unit of time."""
    converged: bool
    notes: tuple[str, ...] = ()
    """Sentences on the parameters that lie on a boundary, and on what the fit chose."""
    penalty: tuple[float, float] | None = None
    """The ridge on features' effects on levels and on log scales, if there are any."""

    @property
    def graph(self) -> Graph:
        return self.layout.graph

    @property
    def family(self) -> MixtureKind:
        return self.layout.family

    def posterior(self, statistics: Statistics, past: bool = True) -> Posterior:
        """Each user's own distribution of chains, given their features and perhaps their past."""
        graph, design = self.graph, self.encoding.design(statistics)
        weights = np.exp(log_weights(self.coefficients, design)) * np.ones(len(statistics))
        if past and len(weights) > 1:
            given_past, scores = self._membership(statistics)
            weights = np.where(np.isfinite(scores), given_past, weights)
        counts, exposure = (
            by_edge(statistics, graph, graph.edges, np.arange(len(statistics)))
            if past
            else np.zeros((2, len(graph.edges), len(statistics)))
        )
        segments = []
        for coefficients in self.coefficients:
            mean, spread = self.layout.moments(coefficients, design)
            mean, spread = updated(mean, spread, counts, exposure, graph.continuous)
            segments.append(Mixing(graph, mean.T.copy(), spread.T.copy()))
        return Posterior(weights.T.copy(), tuple(segments), statistics.state, statistics.key)

    def score(self, statistics: Statistics) -> Floats:
        """(users,) log-likelihoods: minus infinity for a past that the model rules out."""
        _, scores = self._membership(statistics)
        return rule_out(scores, statistics, self.graph)

    def effects(self) -> list[Record]:
        """A record per segment and edge: the average user's parameters, and features' effects."""
        return [
            {"segment": segment} | record
            for segment, estimates in enumerate(zip(self.coefficients, self.errors, strict=True))
            for record in edge_effects(self.layout, self.encoding, *estimates)
        ]

    def segments(self) -> list[Record]:
        """A record per segment: its share of users, and features' effects on being in it."""
        return segment_effects(self.encoding, self.coefficients, self.errors, self.shares)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON for `load_mixture`."""
        graph, states = self.graph, self.graph.states
        return header(self) | {
            "continuous": graph.continuous,
            "allowed": {
                state: [states[target] for target in np.flatnonzero(targets)]
                for state, targets in zip(states, graph.allowed, strict=True)
            },
            "segments": self.segments(),
            "effects": self.effects(),
            "encoding": self.encoding.model_dump(mode="json"),
            "penalty": list(self.penalty) if self.penalty else None,
            "coefficients": _spelled(self.coefficients),
            "errors": _spelled(self.errors),
        }

    def _membership(self, statistics: Statistics) -> tuple[Floats, Floats]:
        """(segments, users) probabilities and (users,) log-likelihoods."""
        posteriors, scores = [], []
        for batch in batches(statistics, self.layout, self.encoding, len(self.shares)):
            membership = batch.membership(self.coefficients)
            posteriors.append(membership.posterior)
            scores.append(membership.scores)
        return np.hstack(posteriors), np.hstack(scores)


def _spelled(values: Floats) -> list[float | str]:
    """Flat, with text for the numbers that JSON lacks."""
    return [value if np.isfinite(value) else str(value) for value in values.ravel().tolist()]
