"""All that a bucket must know of the job and of the rest of the log."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.time import Clock
from sojourn.core.window import Window
from sojourn.history.catalog import Catalog
from sojourn.kernels.events.paths import Axis
from sojourn.sessions.cohorts import CohortGrid
from sojourn.sessions.rules import Join, Rules

if TYPE_CHECKING:
    from sojourn.models.ctbn.declared import Declared


@dataclass(frozen=True, eq=False)
class SessionSpec:
    job: Job
    window: Window
    rules: Rules
    grid: CohortGrid
    axis: Axis
    others: tuple["SessionSpec", ...]
    """Of the other variables."""
    outcome: Rules | Join
    """The states that are counted and forecast."""
    labels: tuple[str, ...]

    @classmethod
    def of(cls, job: Job, catalogs: Mapping[str, Catalog], window: Window) -> Self:
        labels = catalogs[job.input.section].labels
        # In a join, the order and the allowed moves are those of the joined states.
        own = job.states.model_copy(
            update={"order": None, "allowed": None} if job.states.join else {}
        )
        rules = Rules.of(job.model_copy(update={"states": own}), labels, window.as_of)
        if len(window.unobserved(job)) >= max(len(window.periods) - 1, 1):
            raise ConfigError("[input].outages cover every period of the log. Check their dates.")
        clock, timeout = window.clock, job.timeout
        if timeout and not clock.continuous:
            lapses = clock.starts(window.periods + 1, earlier_by=timeout)
        else:
            lapses = window.starts
        axis = Axis(
            window.first,
            window.as_of,
            float(window.periods[0]) if len(window.periods) else 0.0,
            window.starts,
            lapses,
            float(round((timeout or 0) * clock.unit) if clock.timezone else timeout or 0),
            job.input.follow_up == "last_event",
        )
        # Another table may begin before the log, and its earlier rows still give a state.
        others = [cls.of(part, catalogs, window) for part in job.parts.values()]
        others = [replace(it, axis=it.axis._replace(first=-np.inf)) for it in others]
        variables = {job.states.name: rules} | {it.job.states.name: it.rules for it in others}
        outcome = Join.of(job, variables) if job.states.join else rules
        grid = CohortGrid.of(window, len(outcome.states))
        return cls(job, window, rules, grid, axis, tuple(others), outcome, tuple(labels))

    @property
    def declared(self) -> list["Declared"]:
        """A network's variables."""
        from sojourn.models.ctbn.declared import Declared

        specs = [self, *self.others]
        place = {it.job.states.name: index for index, it in enumerate(specs)}
        return [
            Declared(
                it.job.states.name,
                it.rules.states,
                None
                if it.job.states.parents is None
                else tuple(dict.fromkeys(map(place.__getitem__, it.job.states.parents))),
                it.rules.permitted,
            )
            for it in specs
        ]

    @cached_property
    def midnights(self) -> Floats:
        """Of every day in the window; none on a numeric axis."""
        if not self.window.clock.timezone:
            return np.empty(0)
        days = Clock("day", self.window.clock.timezone)
        first, last = days.period_of(self.window.first), days.period_of(self.window.as_of)
        return days.starts(np.arange(first, last + 2))
