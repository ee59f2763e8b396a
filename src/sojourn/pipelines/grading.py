"""Grades: the forecasts that were published earlier, beside what has happened since.

Publishing keeps a run's totals in a small file, named for the first period that they forecast.
Later runs read those files to write the table `grades`.
"""

import hashlib
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from sojourn.core.arrays import Array, Ints
from sojourn.runs import Run
from sojourn.storage import files
from sojourn.storage.tables import time_column, write_table

_MOST_FORECASTS_GRADED = 120
_COLUMNS = "expected", "low", "high"
# Forecasts can be compared only while these keys, which define periods and states, are the same.
_DEFINING_KEYS: Any = {
    "input": {"timezone", "state", "event", "end", "where"},
    "states": True,
    "model": {"period"},
}


class _Published(BaseModel):
    """A forecast's totals alone, so that it can outlive its run and holds nothing of any user."""

    version: Literal[1] = 1
    period: int
    """The number of the first period that was forecast."""
    states: tuple[str, ...]
    totals: list[list[float]]
    """For each of `_COLUMNS`, its values by horizon and then by state."""


def keep_for_grading(run: Run, replace: bool) -> None:
    """Store the run's totals, if it forecasts calendar periods.

    Those of an earlier run with the same `as_of` are overwritten only with `replace`. A backfill
    has hindsight, so it must not replace the forecast that readers were given.
    """
    if not run.job.is_calendar_forecast:
        return
    totals = run.table("totals")
    period = int(run.summary.window.end)
    columns = [totals[name].to_pylist() for name in _COLUMNS]
    published = _Published(period=period, states=run.manifest.states, totals=columns)
    location = files.join(_folder(run), f"{period}.json")
    if replace or not files.exists(location):
        files.write_text(location, published.model_dump_json())


def write_grades(run: Run) -> None:
    """Write the table `grades`, if any period of an earlier forecast has now been observed."""
    if not run.job.is_calendar_forecast:
        return
    actuals = run.table("actuals")["users"].to_numpy().reshape(-1, len(run.manifest.states))
    unobserved = run.summary.window.unobserved(run.job)
    parts: list[pa.Table] = []
    for period in _periods_to_grade(run):
        published = files.read_record(files.join(_folder(run), f"{period}.json"), _Published)
        parts += _grade(run, published, actuals, unobserved)
    if sum(map(len, parts)):
        write_table(run.folder, "grades", [pa.concat_tables(parts)])


def _periods_to_grade(run: Run) -> list[int]:
    """The first periods of the latest stored forecasts that begin within the run's window."""
    window = run.summary.window
    stems = [name.removesuffix(".json") for name in files.list_folder(_folder(run))]
    stored = sorted(int(stem) for stem in stems if stem.removeprefix("-").isdecimal())
    begun = [period for period in stored if int(window.periods[0]) <= period < int(window.end)]
    return begun[-_MOST_FORECASTS_GRADED:]


def _grade(run: Run, published: _Published, actuals: Array, unobserved: Ints) -> Iterator[pa.Table]:
    """For each state of one forecast, a row for each of its periods that has been observed.

    `actuals` has the users by period of the run's window and by state, and `unobserved` the periods
    that an outage covers.
    """
    window, states = run.summary.window, run.manifest.states
    totals = np.reshape(published.totals, (len(_COLUMNS), -1, len(published.states)))
    horizons = totals.shape[1]
    periods = np.arange(published.period, min(int(window.end), published.period + horizons))
    periods = periods[~np.isin(periods, unobserved)]
    steps = periods - published.period
    for index, state in enumerate(published.states):
        if state in states:
            actual = actuals[periods - int(window.periods[0]), states.index(state)]
        else:
            actual = np.zeros_like(periods)
        yield pa.table(
            {
                "as_of": time_column(np.full(len(periods), float(published.period)), window.clock),
                "horizon": steps + 1,
                "period_start": time_column(periods.astype(float), window.clock),
                "state": pa.repeat(state, len(periods)),
                **dict(zip(_COLUMNS, totals[:, steps, index], strict=True)),
                "actual": actual,
            }
        )


def _folder(run: Run) -> str:
    """Where the forecasts that can be compared with this run's are stored."""
    definition = run.job.model_dump_json(include=_DEFINING_KEYS, exclude_defaults=True)
    if week_start := run.summary.window.clock.week_start:
        definition += f" {week_start}"
    return files.join(run.output, "published", hashlib.sha256(definition.encode()).hexdigest()[:16])
