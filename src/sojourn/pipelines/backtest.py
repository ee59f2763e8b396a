"""A backtest of a job, as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.time import When
from sojourn.evaluation import backtest as replaying
from sojourn.evaluation.own_forecast import OwnForecast
from sojourn.evaluation.scores import BINS, Trial, by_method, score
from sojourn.pipelines.summarize import summarize
from sojourn.storage import files
from sojourn.storage.runs import new_folder
from sojourn.storage.summary import Summary
from sojourn.storage.tables import write_table


@dataclass(frozen=True)
class Backtest:
    scores: pa.Table
    by_horizon: pa.Table
    calibration: pa.Table
    totals: pa.Table
    folder: str | None
    """Where they were written, if the job has an output."""


def backtest(
    job: Job,
    in_memory: Mapping[str, object],
    as_of: When | None,
    cutoffs: int | Sequence[When] | None,
    own_path: str | None,
) -> Backtest:
    if not job.is_calendar_forecast:
        raise ConfigError(
            'A backtest needs periods and follow_up = "as_of". Try `evaluate` instead.'
        )
    run = summarize(job, in_memory, as_of, apart=True)
    summary, clock = run.summary, run.summary.window.clock
    own = OwnForecast.read(own_path, job, summary) if own_path else None
    if own and cutoffs is None:
        periods = np.unique(own.cutoff).tolist()
    elif cutoffs is None or isinstance(cutoffs, int):
        periods = replaying.pick_cutoffs(summary, len(job.horizons), max(cutoffs or 4, 1))
    else:
        periods = sorted({clock.period_of(clock.instant(when)) for when in cutoffs})
    tables = _tables(replaying.backtest(job, summary, periods, own), job, summary)
    folder = job.output.path and files.join(job.output.path, new_folder("backtests"))
    for name, table in tables.items() if folder else ():
        write_table(str(folder), name, [table])
    return Backtest(**tables, folder=folder)


def _tables(trials: list[Trial], job: Job, summary: Summary) -> dict[str, pa.Table]:
    methods, retained = by_method(trials), summary.retained(job)
    steps = range(max(len(it.actual) for it in trials))
    rows = {
        "scores": [{"model": name} | score(own, retained) for name, own in methods.items()],
        "by_horizon": [
            {"model": name, "horizon": step + 1} | score(own, retained, step)
            for name, own in methods.items()
            for step in steps
        ],
        "calibration": [it for name, own in methods.items() for it in _calibration(name, own)],
        "totals": [it for trial in trials for it in _totals(trial, summary)],
    }
    return {name: pa.Table.from_pylist(records) for name, records in rows.items()}


def _calibration(name: str, trials: list[Trial]) -> list[dict[str, Any]]:
    bins = np.sum([np.zeros((BINS, 3)), *(it.graded.bins.sum(0) for it in trials if it.graded)], 0)
    return [
        {
            "model": name,
            "forecasts": int(count),
            "forecast": total / count,
            "observed": hits / count,
        }
        for count, total, hits in bins
        if count
    ]


def _totals(trial: Trial, summary: Summary) -> list[dict[str, Any]]:
    starts = summary.window.clock.names(trial.cutoff + np.arange(len(trial.actual))).tolist()
    low, high = trial.interval or (None, None)
    columns = {"actual": trial.actual, "expected": trial.total, "low": low, "high": high}
    return [
        {"model": trial.method, "as_of": starts[0], "period_start": start, "state": state}
        | {name: None if it is None else it[step, at] for name, it in columns.items()}
        for step, start in enumerate(starts)
        for at, state in enumerate(summary.states)
    ]
