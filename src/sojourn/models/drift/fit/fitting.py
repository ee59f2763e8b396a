"""From a sample of users to a fitted drift model."""

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.models.drift.fit.ascent import ascend
from sojourn.models.drift.fit.likelihood import Likelihood
from sojourn.models.drift.fit.priors import Prior, prior_of
from sojourn.models.drift.model import DriftModel
from sojourn.models.drift.shared_terms import SharedTerms
from sojourn.models.drift.structure import CLASS_BOUNDS, Panel, Structure
from sojourn.models.features import Encoding
from sojourn.models.interface import sequences_of
from sojourn.models.training import Training

# The shorter the period, the lower the odds of a user who comes once in a few years.
_LEVELS: dict[str | float, int] = {"day": 14, "week": 12, "month": 11, "quarter": 11, "year": 11}


def fit_training(training: Training, options: ModelOptions, start: DriftModel | None) -> DriftModel:
    """The registry's way into `fit_drift`."""
    return fit_drift(
        training.sample, training.graph, options, threads=training.threads, start=start
    )


def fit_drift(
    sample: Statistics,
    graph: Graph,
    options: ModelOptions,
    *,
    threads: int | None = None,
    start: DriftModel | None = None,
) -> DriftModel:
    """The posterior mode, for users with sequences. `start` only shortens the search."""
    sequences = sequences_of(sample, options.period)
    clock = sequences.clock
    structure = Structure(
        levels=_LEVELS.get(clock.period, _LEVELS["day"]),
        classes=max(int(np.searchsorted(CLASS_BOUNDS, sequences.days.max(), "right")), 1),
        calendar=SharedTerms.covering(
            clock, int(sequences.first.min()) + 1, int(sequences.end.max())
        ),
        encoding=Encoding.learn(sample, options.features),
    )
    likelihood = Likelihood(Panel.of(sample, structure), structure, threads)
    prior = prior_of(structure)
    mode = ascend(likelihood, prior, _starting_point(structure, prior, start))
    # The active state is that of the busiest period, unless no period has an event.
    busiest = sequences.days.argmax()
    state = int(sequences.states[busiest])
    return DriftModel(
        graph.states,
        state if sequences.days[busiest] else 1 - state,
        structure,
        structure.split(mode.point),
        structure.split(np.sqrt(mode.covariance.diagonal())).features,
        mode.log_likelihood,
        mode.converged,
        _notes(sample, structure),
    )


def _starting_point(structure: Structure, prior: Prior, start: DriftModel | None) -> Floats:
    """The prior's mean, overwritten with whatever carries over from an earlier fit."""
    point = prior.mean.copy()
    if start is None:
        return point
    parameters = structure.split(point)
    for name, values in parameters._asdict().items():
        earlier = getattr(start.parameters, name)
        if name != "calendar" and values.shape == earlier.shape:
            values[:] = earlier
    new, old = structure.calendar, start.structure.calendar
    shocks = old.shock_of(new.end - 1 - new.width * np.arange(new.shocks)[::-1])
    known = (shocks >= 0) & (shocks < old.shocks)
    parameters.calendar[: new.shocks][known] = start.parameters.calendar[shocks[known]]
    if (new.weekdays, new.harmonics) == (old.weekdays, old.harmonics):
        parameters.calendar[new.shocks :] = start.parameters.calendar[old.shocks :]
    return point


def _notes(sample: Statistics, structure: Structure) -> tuple[str, ...]:
    notes = []
    if not sample.counts.any():
        notes.append("No user has a second period, so the forecast rests on the priors alone.")
    if structure.calendar.weekdays:
        notes.append("A weekday pattern recurs in the forecast.")
    if structure.calendar.harmonics:
        notes.append("A yearly pattern recurs in the forecast.")
    return tuple(notes)
