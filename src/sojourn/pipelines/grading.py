"""Earlier published forecasts against what has happened since."""

import hashlib
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from sojourn.storage import files
from sojourn.storage.runs import Run
from sojourn.storage.tables import time_column, write_table

_MOST_GRADED = 120
_COLUMNS = "expected", "low", "high"


class _Published(BaseModel):
    """Totals alone, so it can outlive its run and holds nothing of any user."""

    version: Literal[1] = 1
    period: int
    states: tuple[str, ...]
    totals: list[list[float]]


def keep_for_grading(run: Run, replace: bool) -> None:
    """A backfill has hindsight, so it must not `replace` the forecast that readers were given."""
    if run.job.is_calendar_forecast:
        totals, period = run.table("totals"), int(run.summary.window.end)
        columns = [totals[name].to_pylist() for name in _COLUMNS]
        published = _Published(period=period, states=run.manifest.states, totals=columns)
        location = files.join(_folder(run), f"{period}.json")
        if replace or not files.exists(location):
            files.write_text(location, published.model_dump_json())


def write_grades(run: Run) -> None:
    """The table `grades`, if any earlier forecast has come due."""
    if not run.job.is_calendar_forecast:
        return
    window, states = run.summary.window, run.manifest.states
    opening, end = int(window.periods[0]), int(window.end)
    actuals = run.table("actuals")["users"].to_numpy().reshape(-1, len(states))
    unobserved = window.unobserved(run.job)
    stems = [name.removesuffix(".json") for name in files.list_folder(_folder(run))]
    periods = sorted(int(stem) for stem in stems if stem.removeprefix("-").isdecimal())
    parts = []
    for period in [it for it in periods if opening <= it < end][-_MOST_GRADED:]:
        published = files.read_record(files.join(_folder(run), f"{period}.json"), _Published)
        totals = np.reshape(published.totals, (len(_COLUMNS), -1, len(published.states)))
        due = np.arange(period, min(end, period + totals.shape[1]))
        due = due[~np.isin(due, unobserved)]
        for index, state in enumerate(published.states):
            columns = {
                "as_of": time_column(np.full(len(due), float(period)), window.clock),
                "horizon": due - period + 1,
                "period_start": time_column(due * 1.0, window.clock),
                "state": pa.repeat(state, len(due)),
                **dict(zip(_COLUMNS, totals[:, due - period, index], strict=True)),
                "actual": actuals[due - opening, states.index(state)]
                if state in states
                else 0 * due,
            }
            parts.append(pa.table(columns))
    if sum(map(len, parts)):
        write_table(run.folder, "grades", [pa.concat_tables(parts)])


def _folder(run: Run) -> str:
    """Forecasts can be compared only while periods and states mean the same."""
    meaning: Any = {
        "input": {"timezone", "state", "event", "end", "where"},
        "states": True,
        "model": {"period"},
    }
    digest = hashlib.sha256(
        run.job.model_dump_json(include=meaning, exclude_defaults=True).encode()
    )
    return files.join(run.output, "published", digest.hexdigest()[:16])
