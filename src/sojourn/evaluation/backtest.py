"""Replaying a job at earlier dates, on every user."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from sojourn.core.arrays import Ints
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.evaluation.choosing import SAMPLE, fit_job, possible_moves
from sojourn.evaluation.own_forecast import OwnForecast
from sojourn.evaluation.scores import Trial
from sojourn.evaluation.trials import Actuals, Contest, outcomes
from sojourn.inference.passes import fold
from sojourn.models.training import Training
from sojourn.sessions.snapshot import Snapshot
from sojourn.storage.summary import Summary, Users

JOB = "this job"


def pick_cutoffs(summary: Summary, steps: int, count: int) -> list[int]:
    """The latest that leave a whole horizon after them and a third of the log before, if any do."""
    opening, end = int(summary.window.periods[0]), int(summary.window.end)
    earliest = opening + max(2, (end - opening) // 3)
    if earliest >= end:
        raise ConfigError("A backtest needs at least three periods. Use a shorter [model].period.")
    latest = max(end - steps, earliest)
    first = max(earliest, latest - (count - 1) * steps)
    return np.unique(np.linspace(latest, first, count).round().astype(int)).tolist()


def backtest(
    job: Job, summary: Summary, cutoffs: Sequence[int], own: OwnForecast | None = None
) -> list[Trial]:
    # Fixing the states keeps them comparable from one date to another.
    job = job.model_copy(update={"states": job.states.model_copy(update={"order": summary.states})})
    window, states = summary.window, len(summary.states)
    opening, end = int(window.periods[0]), int(window.end)
    now = Snapshot.of(summary.folder, job, window)
    actuals = reduce(
        operator.add,
        (
            Actuals.of(users.statistics.sequences, opening, end, states)
            for bucket in range(now.buckets)
            for users in now.users(bucket)
            if users.statistics.sequences
        ),
    )
    trials = []
    for cutoff in cutoffs:
        if not opening < cutoff < end:
            names = [
                window.clock.text(window.clock.start(it)) for it in (cutoff, opening + 1, end - 1)
            ]
            raise ConfigError("Cannot backtest from {}. Give dates from {} to {}.".format(*names))
        then = Snapshot.of(summary.folder, job, replace(window, as_of=window.clock.start(cutoff)))
        trials += _Cutoff(job, summary, now, then, actuals).run(own)
    return trials


@dataclass(frozen=True, eq=False)
class _Cutoff:
    job: Job
    summary: Summary
    now: Snapshot
    then: Snapshot
    actuals: Actuals

    @property
    def period(self) -> int:
        return int(self.then.spec.window.end)

    @property
    def steps(self) -> int:
        return min(len(self.job.horizons), int(self.summary.window.end) - self.period)

    def run(self, own: OwnForecast | None) -> list[Trial]:
        job, retained, training = self.job, self.summary.retained(self.job), self._training()
        assert training.sample
        fitted = fit_job(job, training, retained, self.actuals.opening)
        rivals = {"plain chain": "markov", "the paper's mixture": "mixture"}
        models = {JOB: fitted.model} | {
            name: training.fit(ModelOptions(period=job.model.period, family=family))
            for name, family in rivals.items()
        }
        contest = Contest(
            job,
            retained,
            self.actuals,
            training.sample,
            self.period,
            self.steps,
            job.forecast.tolerance,
        )
        users = ((users.statistics, outcome) for users, outcome in self._outcomes())
        trials = contest.run(models, users, {JOB: fitted.shocks})
        return trials + ([own.trial(trials[0], retained, self._outcomes())] if own else [])

    def _training(self) -> Training:
        threads, graph = self.job.engine.threads, self.summary.graph
        sample = self.then.sample(*SAMPLE)
        partitions = self.then.loaders()
        counts = fold(
            partitions, lambda it: it.counts.sum(axis=0), partial(np.sum, axis=0), threads
        )
        if self.job.states.allowed is None:
            graph = replace(graph, allowed=counts > 0)
        possible = possible_moves(self.job, graph)
        return Training(partitions, sample, graph, possible, counts.sum(axis=1) * 1.0, threads)

    def _outcomes(self) -> Iterator[tuple[Users, Ints]]:
        for bucket in range(self.now.buckets):
            later = [users.statistics for users in self.now.users(bucket)]
            now = Statistics.concatenate(later) if later else None
            for users in self.then.users(bucket):
                assert now
                assert now.sequences
                same = now.key.searchsorted(users.statistics.key)
                yield users, outcomes(now.sequences, same, self.period, self.steps)
