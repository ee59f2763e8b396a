"""The forecast that a user has today, from a file, so that it can be scored beside ours."""

import operator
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
from sojourn.storage.inputs import Events, plan_input, read_split
from sojourn.storage.summary import Summary, Users

NAME = "your forecast"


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
        engaged = np.flatnonzero(summary.engaged(job))
        if chunks[0].label is not None:
            label = pa.concat_arrays([it.label for it in chunks])
            codes = [
                mark_states(it, summary.graph.states, path).argmax()
                for it in label.dictionary.to_pylist()
            ]
            state = np.take(codes, label.indices.to_numpy())
        elif len(engaged) == 1:
            state = np.full(sum(len(it.time) for it in chunks), engaged[0])
        else:
            raise DataError(f"{path} has no column `state`, and the job has several. Add one.")
        cutoff = summary.window.positions(np.concatenate([it.time for it in chunks]))
        start, value = (
            np.concatenate([it.features[key] for it in chunks]) for key in (END, AMOUNT)
        )
        period = summary.window.positions(start)
        past = np.flatnonzero(np.isfinite(period))
        if not len(past):
            raise DataError(
                f"{path} forecasts no period that the log covers. Give earlier forecasts."
            )
        user = pa.concat_arrays([it.user.cast(pa.string()) for it in chunks]).take(past)
        if by_user and not ((value >= 0) & (value <= 1)).all():
            raise DataError(
                f"{path} has a `user_id`, so `forecast` must be a probability from 0 to 1."
            )
        origin, step = cutoff[past].astype(int), (period[past] - cutoff[past]).astype(int)
        return cls(path, summary, origin, step, state[past], value[past], user if by_user else None)

    def trial(self, ours: Trial, engaged: Bools, users: Iterable[tuple[Users, Ints]]) -> Trial:
        rows = np.flatnonzero((self.cutoff == ours.cutoff) & (self.step < len(ours.actual)))
        if self.user is None:
            total = np.full(ours.actual.shape, np.nan)
            total[self.step[rows], self.state[rows]] = self.value[rows]
            self._check(total[None, :, engaged], ours.cutoff, ["the total"])
            return Trial(NAME, ours.cutoff, ours.actual, np.nan_to_num(total))
        grades, ids = [], self.user.take(rows)
        for some, outcome in users:
            index = pc.index_in(ids, value_set=some.user_id).fill_null(-1).to_numpy()
            own, given = rows[index >= 0], np.full((len(outcome), *ours.actual.shape), np.nan)
            given[index[index >= 0], self.step[own], self.state[own]] = self.value[own]
            self._check(given[:, :, engaged], ours.cutoff, some.user_id)
            absent = np.isnan(given)
            rest = (1 - np.nansum(given, axis=2)) / np.maximum(absent.sum(axis=2), 1)
            grades.append(
                Graded.of(np.where(absent, rest[..., None].clip(0), given), outcome, engaged)
            )
        return Trial(NAME, ours.cutoff, ours.actual, graded=reduce(operator.add, grades))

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
    for source in fuller:
        with suppress(ConfigError):
            plan = plan or plan_input(source)
    try:
        plan = plan or plan_input(least)
    except ConfigError as error:
        raise ConfigError(f"{error} A forecast needs as_of, period_start and forecast.") from None
    chunks = [events for split in plan.splits for events in read_split(split)]
    for fault in [it for events in chunks for it in events.rejects.slice(0, 1).to_pylist()][:1]:
        raise DataError(f"{path} has a row that cannot be read: {fault['value']!r}. Correct it.")
    if not chunks:
        raise DataError(f"{path} has no rows.")
    return chunks, plan.splits[0].source.user == "user_id"
