"""The forecast that a user has today, from a file, so that it can be scored beside ours."""

import operator
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.graph import mark_states
from sojourn.core.sections import AMOUNT, END, Input
from sojourn.evaluation.scores import Graded, Trial
from sojourn.sources import Events, plan_input, read_split
from sojourn.sources.buffers import floats
from sojourn.storage.summary import Summary, Users

NAME = "your forecast"
_FAULTS = {
    "no user": "no user_id or as_of",
    "no time": "no as_of",
    "unreadable time": "unreadable as_of",
    "unreadable end": "unreadable period_start",
    "unreadable amount": "unreadable forecast",
    "ends before it starts": "period_start is before as_of",
}
"""The reader's reasons, in this file's words."""


@dataclass(frozen=True, eq=False)
class OwnForecast:
    """A row for each number: a total or, with `user`, a probability."""

    path: str
    summary: Summary
    cutoff: Ints
    step: Ints
    state: Ints
    value: Floats
    user: pa.Array | None

    @classmethod
    def read(cls, path: str, job: Job, summary: Summary) -> Self:
        chunks, by_user = _read(path, job)
        retained = np.flatnonzero(summary.retained(job))
        if chunks[0].label is not None:
            label = pa.concat_arrays([it.label for it in chunks])
            codes = [
                mark_states(it, summary.graph.states, path).argmax()
                for it in label.dictionary.to_pylist()
            ]
            state = np.take(codes, label.indices.to_numpy())
        elif len(retained) == 1:
            state = np.full(sum(len(it.time) for it in chunks), retained[0])
        else:
            raise DataError(f"{path} has no column `state`, and the job has several. Add one.")
        cutoff = summary.window.positions(np.concatenate([it.time for it in chunks]))
        start, value = (
            np.concatenate([floats(it.features[key]) for it in chunks]) for key in (END, AMOUNT)
        )
        period = summary.window.positions(start)
        past = np.flatnonzero(np.isfinite(period))
        if not len(past):
            raise DataError(
                f"{path} forecasts no period that the log covers. Give earlier forecasts."
            )
        user = pa.concat_arrays([it.user.cast(pa.string()) for it in chunks]).take(past)
        if by_user and ((value < 0) | (value > 1)).any():
            raise DataError(
                f"{path} has a `user_id`, so `forecast` must be a probability from 0 to 1."
            )
        origin, step = cutoff[past].astype(int), (period[past] - cutoff[past]).astype(int)
        own = cls(path, summary, origin, step, state[past], value[past], user if by_user else None)
        own._check_distinct()
        return own

    def trial(self, ours: Trial, retained: Bools, users: Iterable[tuple[Users, Ints]]) -> Trial:
        wanted = (self.cutoff == ours.cutoff) & (self.step < len(ours.actual))
        rows = np.flatnonzero(wanted & ~np.isnan(self.value))
        if self.user is None:
            total = np.full(ours.actual.shape, np.nan)
            total[self.step[rows], self.state[rows]] = self.value[rows]
            self._check(total[None, :, retained], ours.cutoff, ["the total"])
            return Trial(NAME, ours.cutoff, ours.actual, np.nan_to_num(total))
        grades, ids = [], self.user.take(rows)
        for some, outcome in users:
            index = pc.index_in(ids, value_set=some.user_id).fill_null(-1).to_numpy()
            own, given = rows[index >= 0], np.full((len(outcome), *ours.actual.shape), np.nan)
            given[index[index >= 0], self.step[own], self.state[own]] = self.value[own]
            self._check(given[:, :, retained], ours.cutoff, some.user_id)
            absent = np.isnan(given)
            rest = (1 - np.nansum(given, axis=2)) / np.maximum(absent.sum(axis=2), 1)
            grades.append(
                Graded.of(np.where(absent, rest[..., None].clip(0), given), outcome, retained)
            )
        return Trial(NAME, ours.cutoff, ours.actual, graded=reduce(operator.add, grades))

    def _check_distinct(self) -> None:
        """Rows that differ only in a column that is not read would overwrite each other."""
        keys = {"cutoff": self.cutoff, "step": self.step, "state": self.state}
        keys |= {} if self.user is None else {"user": self.user}
        groups = (
            pa.table(keys | {"value": pa.array(self.value, from_pandas=True)})
            .group_by(list(keys), use_threads=False)
            .aggregate([("value", "count")])
        )
        for row in groups.filter(pc.field("value_count") > 1).slice(0, 1).to_pylist():
            periods = row["cutoff"] + np.array([0, row["step"]])
            as_of, start = self.summary.window.clock.names(periods)
            whose = row.get("user", "the total")
            raise DataError(
                f"{self.path} has {row['value_count']} forecasts for {whose} "
                f"in the state {self.summary.states[row['state']]!r}, with as_of {as_of} and "
                f"period_start {start}. Give one for each of the job's periods: add up the parts "
                "of a total, or name the column of users `user_id`."
            )

    def _check(self, given: Floats, cutoff: int, whose: pa.Array | list[str]) -> None:
        for who, step, _ in np.argwhere(np.isnan(given))[:1]:
            as_of, start = self.summary.window.clock.names(np.array([cutoff, cutoff + step]))
            raise DataError(
                f"{self.path} has no forecast for {whose[who]} with as_of {as_of} and period_start "
                f"{start}. Add a row for each retained state, or shorten [forecast].horizon."
            )


def _read(path: str, job: Job) -> tuple[list[Events], bool]:
    """The file has the layout of spells with an amount, so it is read as they are."""
    layout = {"time": "as_of", "end": "period_start", "amount": "forecast", "amount_per": "row"}
    layout |= {"path": path, "timezone": job.input.timezone} | (
        {"time_format": "number"} if job.input.numeric else {}
    )
    *fuller, least = (
        Input.model_validate(layout | {"user": user, "state": state})
        for user, state in product(["user_id", "as_of"], ["state", None])
    )
    plan = None
    try:
        for source in fuller:
            with suppress(ConfigError):
                plan = plan or plan_input(source)
        plan = plan or plan_input(least)
    except (ConfigError, DataError) as error:
        # The reader's cures are keys of the job, and those do not apply to this file.
        first, *rest = re.split(r"(?<=[.?]) (?=[A-Z])", str(error))
        cause = " ".join(
            [first, *(it for it in rest if not re.search(r"\[input]|time_format", it))]
        )
        dates = "" if job.input.numeric else ", with dates written as 2025-12-31"
        raise type(error)(
            f"{cause} A forecast needs as_of, period_start and forecast{dates}."
        ) from None
    chunks = [events for split in plan.splits for events in read_split(split)]
    for fault in [it for events in chunks for it in events.rejects.slice(0, 1).to_pylist()][:1]:
        reason = _FAULTS.get(fault["reason"], fault["reason"])
        raise DataError(
            f"{path} has a row that cannot be read ({reason}): {fault['value']!r}. Correct it."
        )
    if not any(len(it.time) for it in chunks):
        raise DataError(f"{path} has no rows.")
    return chunks, plan.splits[0].source.user == "user_id"
