"""A network behind the interface that the forecast stage asks of every model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Floats
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.graph import Graph, mark_states
from sojourn.core.statistics import Statistics
from sojourn.models.ctbn.forecast.alternation import UserForecasts
from sojourn.models.ctbn.forecast.forecasting import forecast_network
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.targets import Targets


@dataclass(frozen=True, eq=False)
class NetworkScorer:
    """It answers everything that a job asks in one go, since each sweep is costly."""

    model: NetworkModel
    job: Job
    names: list[str]
    """The column of each event. The first variable's states come first."""
    targets: Targets
    """Now, and at each of the job's horizons."""

    @classmethod
    def of(cls, model: NetworkModel, job: Job) -> Self:
        variables = model.network.variables
        conditions = [
            (f"p_{it.name}_{state}" if index else f"p_{state}", {it.name: state})
            for index, it in enumerate(variables)
            for state in it.states
        ]
        names, wanted = zip(
            *conditions,
            *((f"p_{name}", it) for name, it in job.forecast.combinations.items()),
            strict=True,
        )
        for name in {it for it in names if names.count(it) > 1}:
            raise ConfigError(f"Two forecasts would share the column {name}. Rename one of them.")
        events = [
            np.array(
                [
                    mark_states(own.get(it.name, it.states), it.states, "A combination")
                    for own in wanted
                ]
            )
            for it in variables
        ]
        return cls(model, job, list(names), Targets.of(np.append(0.0, job.horizons), events))

    @property
    def graph(self) -> Graph:
        return self.model.graph

    def posterior(self, statistics: Statistics, past: bool = True) -> "NetworkBelief":
        return NetworkBelief(self, statistics)


@dataclass(frozen=True, eq=False)
class NetworkBelief:
    scorer: NetworkScorer
    users: Statistics

    @property
    def graph(self) -> Graph:
        return self.scorer.graph

    @cached_property
    def outlooks(self) -> UserForecasts:
        scorer, job = self.scorer, self.scorer.job
        assert self.users.observations
        users = self.users.observations, self.users.key
        return forecast_network(
            scorer.model, *users, scorer.targets, job.forecast.draws, job.model.seed
        )

    def distribution(self, horizons: Floats, *, seed: int = 0, tolerance: float = 0) -> Floats:
        """Of the first variable, at the job's horizons."""
        return self.outlooks.chances[:, 1:, : len(self.graph.states)].copy()

    def columns(self) -> dict[str, Array]:
        """The other events by horizon, each variable's posterior now, and diagnostics."""
        chances, error, r_hat, impossible = self.outlooks
        names, first = self.scorer.names, len(self.graph.states)
        states = sum(len(it.states) for it in self.scorer.model.network.variables)
        known = first * (self.scorer.job.states.observed == "always")
        return (
            {names[at]: chances[:, 1:, at] for at in range(first, len(names))}
            | {f"now_{names[at][2:]}": chances[:, 0, at].copy() for at in range(known, states)}
            | {"monte_carlo_error": error, "r_hat": r_hat, "impossible": impossible}
        )
