"""Fitting a job: an inner backtest picks the family, and measures how wrong it tends to be."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np

from sojourn.core import progress
from sojourn.core.arrays import Bools
from sojourn.core.config import Job
from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.evaluation.scores import Trial, by_method, score
from sojourn.evaluation.trials import Actuals, Contest, outcomes
from sojourn.inference.passes import side_by_side
from sojourn.models.fitted import Fitted
from sojourn.models.forecaster import Forecaster
from sojourn.models.shocks import Shocks
from sojourn.models.training import Training

SAMPLE = 60_000, 3_000_000
"""The most users, and periods between them, that the sequential families are fitted to."""

_TRIAL_USERS, _TRIAL_CELLS, _TRIAL_TOLERANCE = 25_000, 4_000_000, 0.01
_ORIGINS, _LEAST_HISTORY = 4, 3
# The inner backtest sees less history than the real fit, which tells against the richer families.
_MARGIN = 0.005
_PAPER = "the paper's mixture"


def possible_moves(job: Job, graph: Graph) -> Graph:
    """Any move out of a state that is ever left, unless the job lists those allowed."""
    if job.states.allowed is not None:
        return graph
    stays = np.eye(len(graph.states), dtype=bool)
    left = (graph.allowed & ~stays).any(axis=1, keepdims=True)
    return replace(graph, allowed=(left | stays) & ~(stays & graph.continuous))


def fit_job(job: Job, training: Training, retained: Bools, opening: int) -> Fitted:
    """`opening` is the log's first period."""
    candidates = _candidates(job)
    name, start, shocks = next(iter(candidates)), None, Shocks()
    trials: list[Trial] = []
    if job.is_calendar_forecast:
        assert training.sample
        shocks = Shocks.untried(len(retained), len(job.horizons))
        rehearsal = Rehearsal.of(job, training, retained, opening)
        trials, models = rehearsal.run(candidates) if rehearsal else ([], {})
    scores = {method: score(own, retained) for method, own in by_method(trials).items()}
    reason = "by the kind of log"
    if trials:
        losses = {it: scores[it]["log_loss"] * (1 + _MARGIN * (it != name)) for it in candidates}
        name = min(losses, key=losses.__getitem__)
        start, shocks = models[name], _shocks(by_method(trials)[name])
        compared = ", ".join(f"{it} {scores[it]['log_loss']:.4f}" for it in candidates)
        reason = (
            f"by the kind of log and an inner backtest (log loss: {compared})"
            if len(losses) > 1
            else reason
        )
    progress.begin("Fitting")
    model = training.fit(candidates[name], start)
    notes = [f"auto chose {name}, {reason}."] * (job.model.family == "auto")
    order = sorted(scores, key=lambda method: method != name)
    return Fitted(model, shocks, [{"model": it} | scores[it] for it in order], tuple(notes))


def _candidates(job: Job) -> dict[str, ModelOptions]:
    """The favourite first."""
    options = job.options
    if options.family != "auto":
        return {options.family: options}
    if options.segments != 1 or not job.forecast.past or not job.is_calendar_forecast:
        return {_PAPER: options}
    family = "drift" if job.is_activity else "renewal"
    return {family: options.model_copy(update={"family": family}), _PAPER: options}


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """Forecasts of the last periods of a sample, from a few origins."""

    job: Job
    training: Training
    retained: Bools
    sample: Statistics
    actuals: Actuals
    origins: list[int]
    steps: int

    @classmethod
    def of(cls, job: Job, training: Training, retained: Bools, opening: int) -> Self | None:
        """None if the log is too short."""
        assert training.sample
        cells = len(job.horizons) * len(retained) ** 2
        sample = training.sample[: int(np.clip(_TRIAL_CELLS // cells, 2_000, _TRIAL_USERS))]
        assert sample.sequences
        begin, end = int(sample.sequences.first.min()), int(sample.sequences.end[0])
        span = min(max(2 * len(job.horizons), 4), (end - begin) // 2, end - begin - _LEAST_HISTORY)
        if span < 1:
            return None
        origins = np.unique(end - np.ceil(span * np.arange(1, _ORIGINS + 1) / _ORIGINS).astype(int))
        actuals = Actuals.of(sample.sequences, opening, end, len(retained))
        steps = min(len(job.horizons), span)
        return cls(job, training, retained, sample, actuals, origins.tolist(), steps)

    def run(self, candidates: dict[str, ModelOptions]) -> tuple[list[Trial], dict[str, Forecaster]]:
        """Every other origin gets a fit of its own. The last fits are returned too."""
        models: dict[str, Any] = {}
        contests = []
        progress.begin("Backtesting", len(self.origins))
        for number, origin in enumerate(self.origins):
            past = self.sample.before(origin)
            if number % 2 == 0:
                then = replace(
                    self.training,
                    partitions=[lambda past=past: past],
                    sample=past,
                    exposure=past.exposure.sum(axis=0),
                )
                models = {name: then.fit(it, models.get(name)) for name, it in candidates.items()}
            contests.append(partial(self._contest, models, past, origin))
        return [*chain(*side_by_side(contests, self.training.threads))], models

    def _contest(self, models: dict[str, Forecaster], past: Statistics, origin: int) -> list[Trial]:
        now = self.sample.sequences
        assert now
        steps = min(self.steps, int(now.end[0]) - origin)
        outcome = outcomes(now, np.flatnonzero(now.first < origin), origin, steps)
        contest = Contest(
            self.job, self.retained, self.actuals, past, origin, steps, _TRIAL_TOLERANCE
        )
        trials = contest.run(models, [(past, outcome)], {})
        progress.advance(1)
        return trials


def _shocks(trials: list[Trial]) -> Shocks:
    graded = [it.graded for it in trials if it.graded]
    padded = np.full((3, len(graded), *max(it.expected.shape for it in graded)), np.nan)
    for origin, it in enumerate(graded):
        padded[:, origin, : len(it.expected)] = it.expected, it.variance, it.actual
    return Shocks.measure(*padded)
