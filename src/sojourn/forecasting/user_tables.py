"""The forecast tables that have rows for each user."""

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats
from sojourn.core.config import Job
from sojourn.core.sections import PERIODS_PER_YEAR
from sojourn.core.time import Clock
from sojourn.forecasting.outlook import Projector
from sojourn.models.forecaster import Belief
from sojourn.storage.summary import Users
from sojourn.storage.tables import text_column, time_column


def period_starts(end: Floats, horizon: Floats, clock: Clock) -> pa.Array:
    """When each horizon falls, for follow-up that stops at the position `end`."""
    return time_column(end + (horizon * clock.unit if clock.continuous else horizon - 1), clock)


def users_table(
    projector: Projector, users: Users, belief: Belief, probability: Floats
) -> pa.Table:
    """A row per user and written horizon. `probability` covers all the job's horizons."""
    job, clock = projector.job, projector.spec.window.clock
    count, horizon = len(probability), np.array(job.user_horizons)
    user = np.repeat(np.arange(count, dtype=np.int32), len(horizon))
    if job.input.follow_up == "as_of":
        period_start = _tiled(period_starts(users.end[:1], horizon, clock), count)
    else:
        period_start = period_starts(users.end[user], np.tile(horizon, count), clock)
    columns = {
        "user_id": text_column(user, users.user_id),
        "state": text_column(users.statistics.state[user], belief.graph.states),
        "horizon": _tiled(pa.array(horizon), count),
        "period_start": period_start,
    }
    written = np.searchsorted(job.horizons, horizon)
    more = belief.columns()
    answers = _answers(job, belief, probability) | {
        key: it for key, it in more.items() if it.ndim > 1
    }
    constants = {key: it for key, it in more.items() if it.ndim == 1}
    if projector.value:
        answers["revenue"] = projector.revenue(users.statistics, probability)
        constants["lifetime_value"] = _lifetime_value(projector, users, belief)
    for name, values in answers.items():
        columns[name] = values.take(written, axis=1).ravel()
    for name, values in constants.items():
        # As a dictionary, a float is stored once for each user.
        repeated = pa.DictionaryArray.from_arrays(user, values, safe=False)
        columns[name] = repeated if values.dtype.kind == "f" and len(horizon) > 1 else values[user]
    return pa.table(columns)


def _lifetime_value(projector: Projector, users: Users, belief: Belief) -> Floats:
    """Revenue over the job's lifetime, discounted to `as_of` from the start of each period."""
    job = projector.job
    steps, year = np.arange(1, job.lifetime + 1), PERIODS_PER_YEAR.get(str(job.model.period), 12)
    probability = belief.distribution(steps, seed=job.model.seed, tolerance=job.forecast.tolerance)
    return projector.revenue(users.statistics, probability) @ (1 + job.forecast.discount) ** (
        (1 - steps) / year
    )


def rates_table(users: Users, belief: Belief) -> pa.Table:
    """A row per user and allowed move."""
    count, graph = len(users.start), belief.graph
    source, target = np.nonzero(graph.allowed)
    return pa.table(
        {
            "user_id": text_column(np.repeat(np.arange(count), len(source)), users.user_id),
            "source": text_column(np.tile(source, count), graph.states),
            "target": text_column(np.tile(target, count), graph.states),
            "rate": belief.rates()[:, source, target].ravel(),
        }
    )


def _answers(job: Job, belief: Belief, probability: Floats) -> dict[str, Floats]:
    """(users, horizons) by column."""
    asked, seed, states = job.forecast, job.model.seed, belief.graph.states
    answers = {f"p_{state}": probability[:, :, index] for index, state in enumerate(states)}
    for state in asked.reach:
        reach = belief.reach(state, job.horizons, seed=seed, tolerance=asked.tolerance)
        answers[f"reach_{state}"] = reach
    if asked.time_in_state:
        spent = belief.time_in_state(job.horizons, seed=seed, tolerance=asked.tolerance)
        answers |= {f"time_{state}": spent[:, :, index] for index, state in enumerate(states)}
    return answers


def _tiled(values: pa.Array, times: int) -> pa.Array:
    column = values.take(np.tile(np.arange(len(values)), times))
    # Floats are stored in full unless they come as a dictionary.
    return column.dictionary_encode() if pa.types.is_floating(column.type) else column
