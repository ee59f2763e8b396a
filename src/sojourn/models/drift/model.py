"""A fitted model of the drift family."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.kernels.drift.filtering import ACTIVITY, LEAVING, filter_users, new_forward_buffer
from sojourn.models.drift.belief import DriftBelief
from sojourn.models.drift.structure import Panel, Parameters, Structure, age_terms
from sojourn.models.saved import header

# Few enough users that their arrays stay in the processor's cache.
_BATCH = 4096


@dataclass(frozen=True, eq=False)
class DriftModel:
    """A hidden Markov model of activity, in which users drift between levels or leave for good."""

    states: tuple[str, ...]
    active: int
    """The index of the state that periods with an event are in."""
    structure: Structure
    parameters: Parameters
    errors: Floats
    """The standard errors of `parameters.features`."""
    log_likelihood: float
    """It covers the activity and class of every period but each user's first, without the prior."""
    converged: bool
    notes: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        return "drift"

    @property
    def graph(self) -> Graph:
        return Graph(self.states, np.ones((2, 2), np.bool_), continuous=False)

    def posterior(self, statistics: Statistics, past: bool = True) -> DriftBelief:
        """Filter each user's hidden level up to their last period.

        Without the `past`, a user's level is that of a newcomer who began in their last period.
        """
        panel = Panel.of(statistics, self.structure)
        hidden = self._filter(panel if past else panel.newcomers())[0]
        return DriftBelief(
            self.graph,
            statistics.state,
            statistics.key,
            self.active,
            self.structure,
            self.parameters,
            panel,
            hidden,
        )

    def score(self, statistics: Statistics) -> Floats:
        """(users,) log-likelihoods of the states alone, so that they compare across families."""
        return self._filter(Panel.of(statistics, self.structure), classes=False)[1]

    def effects(self) -> list[dict[str, Any]]:
        """What features multiply: the odds of being active, and those of leaving for good."""
        contrasts = self.structure.encoding.contrasts
        steps = np.array([contrast.step for contrast in contrasts])
        ratios = np.exp(steps * self.parameters.features)
        errors = ratios * steps * self.errors
        active, idle = self.states[self.active], self.states[1 - self.active]
        return [
            {
                "source": source,
                "target": target,
                "features": [
                    contrast.effect(mean, sd)
                    for contrast, mean, sd in zip(
                        contrasts, ratios[row].tolist(), errors[row].tolist(), strict=True
                    )
                ],
            }
            for row, source, target in ((ACTIVITY, idle, active), (LEAVING, active, "left"))
            if contrasts
        ]

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON for `load_drift`."""
        return header(self) | {
            "active": self.states[self.active],
            "effects": self.effects(),
            "structure": self.structure.model_dump(mode="json"),
            "parameters": {
                name: part.ravel().tolist() for name, part in self.parameters._asdict().items()
            },
            "errors": self.errors.ravel().tolist(),
        }

    def _filter(self, panel: Panel, classes: bool = True) -> tuple[Floats, Floats]:
        """(levels + 1, users) beliefs in the last period, and (users,) log-likelihoods."""
        structure, parameters = self.structure, self.parameters
        count = len(panel.length)
        hidden, scores = np.empty((structure.levels + 1, count)), np.empty(count)
        if not count:
            return hidden, scores
        periods = panel.periods
        design = structure.calendar.design(periods)
        tables = structure.tables(parameters, design, age_terms(panel.ages))
        if not classes:
            tables = tables._replace(classes=np.ones_like(tables.classes))
        forward = new_forward_buffer(panel.length.max(), structure.levels)
        for first in range(0, count, _BATCH):
            rows = first + np.argsort(-panel.length[first : first + _BATCH], kind="stable")
            batch = panel[rows]
            users = batch.users(parameters, periods[0])
            beliefs, totals = batch.prior(parameters, structure.grid), np.zeros(len(rows))
            filter_users(tables, users, panel.days, 0, len(rows), beliefs, totals, forward)
            hidden[:, rows], scores[rows] = beliefs, totals
        return hidden, scores
