"""The forecast that a user has today, from a file, so that it can be scored beside ours."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.graph import mark_states
from sojourn.core.sections import AMOUNT, END, Input
from sojourn.core.time import Clock
from sojourn.evaluation.cutoff import CutoffEvaluation
from sojourn.evaluation.scores import CutoffResult, UserScores
from sojourn.sources import Events, Plan, plan_input, read_split
from sojourn.sources.buffers import floats
from sojourn.storage.summary import Summary

_METHOD = "your forecast"
_FAULTS = {
    "no user": "no user_id or as_of",
    "no time": "no as_of",
    "unreadable time": "unreadable as_of",
    "unreadable end": "unreadable period_start",
    "unreadable amount": "unreadable forecast",
    "ends before it starts": "period_start is before as_of",
}
"""The reader's reasons for rejecting a row, in the words of this file's columns."""


@dataclass(frozen=True, eq=False)
class OwnForecast:
    """Each array has an entry for each row of the file that forecasts a period of the log."""

    path: str
    summary: Summary
    cutoff: Ints
    step: Ints
    """Periods from the cut-off to the one forecast."""
    state: Ints
    value: Floats
    """A total or, with `user`, a probability. NaN if the cell is empty."""
    user: pa.Array | None

    @classmethod
    def read(cls, path: str, summary: Summary, retained: Bools) -> Self:
        """Read the file at `path`, on the time axis and with the states of a summarized job."""
        plan = _plan_reading(path, summary.window.clock)
        chunks = _read_chunks(path, plan)
        cutoff = summary.window.positions(np.concatenate([chunk.time for chunk in chunks]))
        start = np.concatenate([floats(chunk.features[END]) for chunk in chunks])
        value = np.concatenate([floats(chunk.features[AMOUNT]) for chunk in chunks])
        state = _states(path, chunks, summary.states, retained)
        period = summary.window.positions(start)
        rows = np.flatnonzero(np.isfinite(period))
        if not len(rows):
            raise DataError(
                f"{path} forecasts no period that the log covers. Give earlier forecasts."
            )
        user = None
        if plan.splits[0].source.user == "user_id":
            user = pa.concat_arrays([chunk.user.cast(pa.string()) for chunk in chunks]).take(rows)
            if ((value < 0) | (value > 1)).any():
                raise DataError(
                    f"{path} has a `user_id`, so `forecast` must be a probability from 0 to 1."
                )
        step = (period[rows] - cutoff[rows]).astype(int)
        forecast = cls(
            path, summary, cutoff[rows].astype(int), step, state[rows], value[rows], user
        )
        forecast._check_distinct()
        return forecast

    def score(self, evaluation: CutoffEvaluation) -> CutoffResult:
        """The file's forecast from one cut-off. It must cover every retained state and period."""
        cutoff, actual, retained = evaluation.cutoff, evaluation.actual, evaluation.retained
        wanted = (self.cutoff == cutoff) & (self.step < evaluation.steps)
        rows = np.flatnonzero(wanted & ~np.isnan(self.value))
        if self.user is not None:
            scores = self._score_users(evaluation, rows, self.user.take(rows))
            return CutoffResult(_METHOD, cutoff, actual, users=scores)
        total = np.full(actual.shape, np.nan)
        total[self.step[rows], self.state[rows]] = self.value[rows]
        self._check_complete(total[None, :, retained], cutoff, ["the total"])
        return CutoffResult(_METHOD, cutoff, actual, np.nan_to_num(total))

    def _score_users(self, evaluation: CutoffEvaluation, rows: Ints, ids: pa.Array) -> UserScores:
        """The states that a user has no row for share what the others leave."""
        snapshot, retained, shape = (
            evaluation.snapshot,
            evaluation.retained,
            evaluation.actual.shape,
        )
        scores = UserScores.empty(*shape)
        for bucket in range(snapshot.buckets):
            for users in snapshot.users(bucket):
                user = pc.index_in(ids, value_set=users.user_id).fill_null(-1).to_numpy()
                found, given = rows[user >= 0], np.full((len(users.user_id), *shape), np.nan)
                given[user[user >= 0], self.step[found], self.state[found]] = self.value[found]
                self._check_complete(given[:, :, retained], evaluation.cutoff, users.user_id)
                absent = np.isnan(given)
                rest = (1 - np.nansum(given, axis=2)) / np.maximum(absent.sum(axis=2), 1)
                outcome = evaluation.outcomes.of(bucket, users.statistics.key)
                scores.add(np.where(absent, rest[..., None].clip(0), given), outcome, retained)
        return scores

    def _check_distinct(self) -> None:
        """Rows that differ only in a column that is not read would overwrite each other."""
        keys = {"cutoff": self.cutoff, "step": self.step, "state": self.state}
        if self.user is not None:
            keys["user"] = self.user
        table = pa.table(keys | {"value": pa.array(self.value, from_pandas=True)})
        counts = table.group_by(list(keys), use_threads=False).aggregate([("value", "count")])
        repeated = counts.filter(pc.field("value_count") > 1)
        if len(repeated):
            [row] = repeated.slice(0, 1).to_pylist()
            whose = row.get("user", "the total")
            raise DataError(
                f"{self.path} has {row['value_count']} forecasts for {whose} "
                f"in the state {self.summary.states[row['state']]!r}, with "
                f"{self._dates(row['cutoff'], row['step'])}. Give one for each of the job's "
                "periods: add up the parts of a total, or name the column of users `user_id`."
            )

    def _check_complete(self, given: Floats, cutoff: int, names: pa.Array | list[str]) -> None:
        """`given` is (names, steps, retained states), with NaN where the file has no forecast."""
        missing = np.argwhere(np.isnan(given))
        if len(missing):
            name, step, _ = missing[0]
            raise DataError(
                f"{self.path} has no forecast for {names[name]} with {self._dates(cutoff, step)}. "
                "Add a row for each retained state, or shorten [forecast].horizon."
            )

    def _dates(self, cutoff: int, step: int) -> str:
        as_of, start = self.summary.window.clock.names(np.array([cutoff, cutoff + step]))
        return f"as_of {as_of} and period_start {start}"


def _plan_reading(path: str, clock: Clock) -> Plan:
    """The file has the layout of spells with an amount, so it is read as they are.

    `user_id` and `state` are optional columns. Without the first, `as_of` stands in for the user.
    """
    layout = {"path": path, "time": "as_of", "end": "period_start"}
    layout |= {"amount": "forecast", "amount_per": "row"}
    layout |= {"timezone": clock.timezone} if clock.timezone else {"time_format": "number"}
    *fuller_layouts, barest_layout = (
        Input.model_validate(layout | {"user": user, "state": state})
        for user, state in product(["user_id", "as_of"], ["state", None])
    )
    try:
        for source in fuller_layouts:
            with suppress(ConfigError):
                return plan_input(source)
        return plan_input(barest_layout)
    except (ConfigError, DataError) as error:
        # The reader's cures are keys of the job, and those do not apply to this file.
        cause, *cures = re.split(r"(?<=[.?]) (?=[A-Z])", str(error))
        cures = [cure for cure in cures if not re.search(r"\[input]|time_format", cure)]
        dates = ", with dates written as 2025-12-31" if clock.timezone else ""
        cures.append(f"A forecast needs as_of, period_start and forecast{dates}.")
        raise type(error)(" ".join([cause, *cures])) from None


def _read_chunks(path: str, plan: Plan) -> list[Events]:
    chunks = [events for split in plan.splits for events in read_split(split)]
    for chunk in chunks:
        if len(chunk.rejects):
            [reject] = chunk.rejects.slice(0, 1).to_pylist()
            reason = _FAULTS.get(reject["reason"], reject["reason"])
            raise DataError(
                f"{path} has a row that cannot be read ({reason}): {reject['value']!r}. Correct it."
            )
    if not any(len(chunk.time) for chunk in chunks):
        raise DataError(f"{path} has no rows.")
    return chunks


def _states(path: str, chunks: list[Events], states: tuple[str, ...], retained: Bools) -> Ints:
    """The state of each row: from the column `state`, or else the job's one retained state."""
    if chunks[0].label is not None:
        label = pa.concat_arrays([chunk.label for chunk in chunks])
        codes = [mark_states(name, states, path).argmax() for name in label.dictionary.to_pylist()]
        return np.take(codes, label.indices.to_numpy())
    if retained.sum() != 1:
        raise DataError(f"{path} has no column `state`, and the job has several. Add one.")
    return np.full(sum(len(chunk.time) for chunk in chunks), retained.argmax())
