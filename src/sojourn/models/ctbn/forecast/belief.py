"""A network behind the interface that a projection asks of every model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Floats
from sojourn.core.errors import ConfigError
from sojourn.core.graph import Graph, mark_states
from sojourn.core.sections import Conditions
from sojourn.core.statistics import Statistics
from sojourn.models.ctbn.forecast.alternation import UserForecasts
from sojourn.models.ctbn.forecast.forecasting import forecast_network
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.targets import Targets
from sojourn.models.interface import Query


@dataclass(frozen=True, eq=False)
class NetworkPredictor:
    """A network bound to a query, all of which it answers in one go, since each sweep is costly."""

    model: NetworkModel
    query: Query
    events: list[str]
    """The name of each set of joint states that gets a chance: first each variable's states, in
    order, and then the query's combinations."""
    targets: Targets
    """Those events now, and at each of the query's horizons."""

    @classmethod
    def of(cls, model: NetworkModel, query: Query) -> Self:
        variables = model.network.variables
        events: list[tuple[str, Conditions]] = [
            (f"{variable.name}_{state}" if index else state, {variable.name: state})
            for index, variable in enumerate(variables)
            for state in variable.states
        ]
        events += query.combinations.items()
        names = [name for name, _ in events]
        for name in names:
            if names.count(name) > 1:
                raise ConfigError(
                    f"Two forecasts would share the column p_{name}. Rename one of them."
                )
        marks = []
        for variable in variables:
            wanted = [conditions.get(variable.name, variable.states) for _, conditions in events]
            marks.append(
                np.array(
                    [mark_states(states, variable.states, "A combination") for states in wanted]
                )
            )
        return cls(model, query, names, Targets.of(np.append(0.0, query.horizons), marks))

    @property
    def graph(self) -> Graph:
        return self.model.graph

    def posterior(self, statistics: Statistics, past: bool = True) -> "NetworkBelief":
        """The belief about these users, given their observations. Their past always counts."""
        return NetworkBelief(self, statistics)


@dataclass(frozen=True, eq=False)
class NetworkBelief:
    """The forecasts of some users, which are sampled when they are first asked for."""

    predictor: NetworkPredictor
    users: Statistics

    @property
    def graph(self) -> Graph:
        return self.predictor.graph

    @cached_property
    def forecasts(self) -> UserForecasts:
        model, query, targets = self.predictor.model, self.predictor.query, self.predictor.targets
        assert self.users.observations
        observations, key = self.users.observations, self.users.key
        return forecast_network(model, observations, key, targets, query.draws, query.seed)

    def distribution(self, horizons: Floats, *, seed: int = 0, tolerance: float = 0) -> Floats:
        """(users, horizons, states) of the first variable. The horizons must be the query's."""
        return self.forecasts.chances[:, 1:, : len(self.graph.states)].copy()

    def columns(self) -> dict[str, Array]:
        """The other events by horizon, each variable's posterior now, and diagnostics."""
        chances, error, r_hat, impossible = self.forecasts
        events, first_states = self.predictor.events, len(self.graph.states)
        all_states = sum(
            len(variable.states) for variable in self.predictor.model.network.variables
        )
        first_unknown = first_states if self.predictor.query.state_is_seen else 0
        columns = {
            f"p_{events[event]}": chances[:, 1:, event]
            for event in range(first_states, len(events))
        }
        for event in range(first_unknown, all_states):
            columns[f"now_{events[event]}"] = chances[:, 0, event].copy()
        return columns | {"monte_carlo_error": error, "r_hat": r_hat, "impossible": impossible}
