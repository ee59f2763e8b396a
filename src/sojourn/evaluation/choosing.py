"""Fitting a job: an inner backtest picks the family, and measures how wrong it tends to be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from sojourn.core import progress
from sojourn.core.arrays import Bools
from sojourn.core.config import Job
from sojourn.evaluation.candidates import Candidate, TrainingUsers
from sojourn.evaluation.cutoff import CutoffEvaluation
from sojourn.evaluation.outcomes import Actuals
from sojourn.evaluation.scores import CutoffResult, by_method, score
from sojourn.forecasting.future import Future
from sojourn.inference.passes import run_in_parallel
from sojourn.models.fitted import FittedModel
from sojourn.models.interface import Model
from sojourn.models.shocks import Shocks
from sojourn.sessions.snapshot import Snapshot
from sojourn.storage.summary import Summary

# The inner backtest's sample shrinks as horizons and states grow, to stay within so many numbers.
_FEWEST_USERS, _MOST_USERS, _MOST_CELLS, _MOST_PERIODS = 2_000, 25_000, 4_000_000, 3_000_000
_TOLERANCE = 0.01
_CUTOFFS, _LEAST_HISTORY = 4, 3
# The inner backtest sees less history than the real fit, which tells against the richer families.
_MARGIN = 0.005


@dataclass(frozen=True, eq=False)
class FitSpec:
    """What fitting needs to know of a job."""

    candidates: Sequence[Candidate]
    """The favourite first."""
    is_auto: bool
    future: Future
    retained: Bools

    @classmethod
    def of(cls, job: Job, summary: Summary) -> Self:
        is_auto = job.model.family == "auto" and not job.is_network
        return cls(Candidate.of_job(job), is_auto, Future.of(job), summary.retained(job))


def fit_best(spec: FitSpec, users: TrainingUsers) -> FittedModel:
    """Fit the candidate that does best in an inner backtest to all the users."""
    chosen, start, shocks = spec.candidates[0], None, Shocks()
    scores, reason = {}, "by the kind of log"
    if users.snapshot.spec.is_calendar_forecast:
        shocks = Shocks.untried(len(spec.retained), spec.future.steps)
        if backtest := InnerBacktest.of(spec, users.snapshot, users.threads):
            results, models = backtest.run()
            scores = {name: score(own, spec.retained) for name, own in by_method(results).items()}
            losses = {option.name: scores[option.name]["log_loss"] for option in spec.candidates}
            chosen = _choose(spec.candidates, losses)
            start, shocks = models[chosen.name], _measure_shocks(by_method(results)[chosen.name])
            if len(losses) > 1:
                compared = ", ".join(f"{name} {loss:.4f}" for name, loss in losses.items())
                reason += f" and an inner backtest (log loss: {compared})"
    progress.begin("Fitting")
    model = chosen.fit(users, start)
    methods = sorted(scores, key=lambda name: name != chosen.name)
    notes = (f"auto chose {chosen.name}, {reason}.",) if spec.is_auto else ()
    return FittedModel(model, shocks, [{"model": name} | scores[name] for name in methods], notes)


@dataclass(frozen=True, eq=False)
class InnerBacktest:
    """Forecasts of the last periods of a sample of the users, from a few cut-offs."""

    candidates: Sequence[Candidate]
    evaluations: Sequence[CutoffEvaluation]
    """Earliest first."""
    threads: int | None

    @classmethod
    def of(cls, spec: FitSpec, snapshot: Snapshot, threads: int | None) -> Self | None:
        """None if the log is too short to leave any periods to forecast."""
        cells_per_user = spec.future.steps * len(spec.retained) ** 2
        users = int(np.clip(_MOST_CELLS // cells_per_user, _FEWEST_USERS, _MOST_USERS))
        sample = snapshot.subset(users, _MOST_PERIODS)
        actuals = Actuals.of(sample, threads)
        periods, end = int(actuals.totals.any(axis=1).sum()), int(snapshot.window.end)
        span = min(max(2 * spec.future.steps, 4), periods // 2, periods - _LEAST_HISTORY)
        if span < 1:
            return None
        cutoffs = np.unique(end - np.ceil(span * np.arange(1, _CUTOFFS + 1) / _CUTOFFS).astype(int))
        future = spec.future.shortened(span)
        future = replace(future, query=replace(future.query, tolerance=_TOLERANCE))
        evaluations = [
            CutoffEvaluation(sample, actuals, cutoff, future, spec.retained)
            for cutoff in cutoffs.tolist()
        ]
        scored = [evaluation for evaluation in evaluations if evaluation.steps]
        return cls(spec.candidates, scored, threads) if scored else None

    def run(self) -> tuple[list[CutoffResult], dict[str, Model]]:
        """Every result, and each candidate's last fit. Only every other cut-off gets a new fit."""
        models: dict[str, Model] = {}
        tasks = []
        progress.begin("Backtesting", len(self.evaluations))
        for number, evaluation in enumerate(self.evaluations):
            if number % 2 == 0:
                users = TrainingUsers.of_snapshot(evaluation.snapshot, self.threads)
                models = {
                    candidate.name: candidate.fit(users, models.get(candidate.name))
                    for candidate in self.candidates
                }
            tasks.append(partial(_evaluate, evaluation, models))
        return list(chain(*run_in_parallel(tasks, self.threads))), models


def _evaluate(evaluation: CutoffEvaluation, models: dict[str, Model]) -> list[CutoffResult]:
    results = evaluation.run(
        {name: FittedModel(model) for name, model in models.items()}, threads=1
    )
    progress.advance(1)
    return results


def _choose(candidates: Sequence[Candidate], losses: dict[str, float]) -> Candidate:
    """The favourite, unless another's log loss is lower by the margin."""
    favourite = candidates[0]
    best = min(candidates, key=lambda candidate: losses[candidate.name])
    return best if losses[best.name] * (1 + _MARGIN) < losses[favourite.name] else favourite


def _measure_shocks(results: list[CutoffResult]) -> Shocks:
    steps, states = max(result.actual.shape for result in results)
    expected, variance, actual = np.full((3, len(results), steps, states), np.nan)
    for index, result in enumerate(results):
        assert result.users
        scored = index, slice(len(result.actual))
        expected[scored], actual[scored] = result.users.expected, result.users.actual
        variance[scored] = result.variance
    return Shocks.measure(expected, variance, actual)
