"""The forecast tables that have rows for each user."""

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats
from sojourn.core.config import Job
from sojourn.core.time import Clock
from sojourn.models.posterior import Posterior
from sojourn.storage.summary import Users
from sojourn.storage.tables import text_column, time_column


def period_starts(end: Floats, horizon: Floats, clock: Clock) -> pa.Array:
    """When each horizon falls, for follow-up that stops at the position `end`."""
    return time_column(end + (horizon * clock.unit if clock.continuous else horizon - 1), clock)


def users_table(
    job: Job, clock: Clock, users: Users, posterior: Posterior, probability: Floats
) -> pa.Table:
    """A row per user and written horizon. `probability` covers all the job's horizons."""
    count, horizon = len(posterior), np.array(job.user_horizons)
    user = np.repeat(np.arange(count, dtype=np.int32), len(horizon))
    if job.input.follow_up == "as_of":
        period_start = _tiled(period_starts(users.end[:1], horizon, clock), count)
    else:
        period_start = period_starts(users.end[user], np.tile(horizon, count), clock)
    columns = {
        "user_id": text_column(user, users.user_id),
        "state": text_column(posterior.state[user], posterior.graph.states),
        "horizon": _tiled(pa.array(horizon), count),
        "period_start": period_start,
    }
    written = np.searchsorted(job.horizons, horizon)
    for name, values in _answers(job, posterior, probability).items():
        columns[name] = values.take(written, axis=1).ravel()
    if len(posterior.segments) > 1:
        columns["segment"] = posterior.weights.argmax(axis=1)[user]
    return pa.table(columns)


def rates_table(users: Users, posterior: Posterior) -> pa.Table:
    """A row per user and allowed move."""
    count, graph = len(posterior), posterior.graph
    source, target = np.nonzero(graph.allowed)
    return pa.table(
        {
            "user_id": text_column(np.repeat(np.arange(count), len(source)), users.user_id),
            "source": text_column(np.tile(source, count), graph.states),
            "target": text_column(np.tile(target, count), graph.states),
            "rate": posterior.rates()[:, source, target].ravel(),
        }
    )


def _answers(job: Job, posterior: Posterior, probability: Floats) -> dict[str, Floats]:
    """(users, horizons) by column."""
    asked, seed, states = job.forecast, job.model.seed, posterior.graph.states
    answers = {f"p_{state}": probability[:, :, index] for index, state in enumerate(states)}
    for state in asked.reach:
        reach = posterior.reach(state, job.horizons, seed=seed, tolerance=asked.tolerance)
        answers[f"reach_{state}"] = reach
    if asked.time_in_state:
        spent = posterior.time_in_state(job.horizons, seed=seed, tolerance=asked.tolerance)
        answers |= {f"time_{state}": spent[:, :, index] for index, state in enumerate(states)}
    return answers


def _tiled(values: pa.Array, times: int) -> pa.Array:
    column = values.take(np.tile(np.arange(len(values)), times))
    # Floats are stored in full unless they come as a dictionary.
    return column.dictionary_encode() if pa.types.is_floating(column.type) else column
