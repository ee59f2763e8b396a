"""What a job makes of its data, in figures that a query can reproduce. Nothing is fitted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core import progress
from sojourn.core.arrays import Floats, Ints
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.sections import AMOUNT, END, TO
from sojourn.core.threads import map_threads
from sojourn.core.time import When
from sojourn.history.histories import Histories
from sojourn.pipelines.summarize import summarize
from sojourn.sessions.derive import Derived
from sojourn.sessions.joining import count_overlap
from sojourn.sessions.snapshot import Snapshot
from sojourn.sessions.spec import SessionSpec
from sojourn.storage.runs import Run, read_latest
from sojourn.storage.tables import scan_table, time_column

_EXAMPLES = 3


@dataclass(frozen=True)
class Check:
    run: Run
    """Its manifest says where every row went, and its table `rejects` has all those rejected."""
    tables: dict[str, pa.Table]
    """`rejects` (examples), `periods`, `transitions` and `other tables`, or one user's story."""


def check(job: Job, in_memory: Mapping[str, object], as_of: When | None, user: str | None) -> Check:
    run = summarize(job, in_memory, as_of, apart=True)
    snapshot, summary = Snapshot.of(run.work, job, run.summary.window), run.summary
    progress.begin("Counting")
    if user is not None:
        return Check(run, _story(snapshot, user.strip(), job))
    transitions = _transitions(snapshot, np.array(summary.counts), np.array(summary.exposure))
    tables = {
        "rejects": _examples(run),
        "periods": _periods(snapshot, job.engine.threads),
        "transitions": transitions,
    }
    if others := [name for name in job.tables if name != "input"]:
        tables["other tables"] = _matches(snapshot, others)
    return Check(run, tables)


def _matches(snapshot: Snapshot, tables: list[str]) -> pa.Table:
    """Tables that spell some of their ids differently join without an error, as more users."""
    counts = [count_overlap(snapshot.histories(bucket)) for bucket in range(snapshot.buckets)]
    users, logged = np.sum(counts, axis=0).T
    return pa.table({"table": tables, "users": users, "also_in_input": logged})


def _examples(run: Run) -> pa.Table:
    """The first few rows for each reason."""
    pieces = scan_table(run.tables_folder, "rejects")
    found = next(pieces)
    for piece in pieces:
        both = pa.concat_tables([found, piece])
        firsts = (
            both.filter(pc.equal(both["reason"], it))[:_EXAMPLES] for it in both["reason"].unique()
        )
        found = pa.concat_tables([found[:0], *firsts])
    return found


def _periods(snapshot: Snapshot, threads: int | None) -> pa.Table:
    """In continuous time, the periods are those of the cohort table."""
    window, grid, states = snapshot.spec.window, snapshot.spec.grid, snapshot.spec.outcome.states
    if window.clock.continuous:
        names, starts, positions = grid.names[:-1], grid.starts, grid.starts
    else:
        names = window.clock.names(window.periods[:-1])
        starts, positions = window.starts[:-1], window.periods[:-1] * 1.0
    sums = sum(
        map_threads(
            lambda bucket: _tally(snapshot.derive(bucket), starts, positions),
            range(snapshot.buckets),
            threads,
        )
    )
    rows, logged, new, *changes = np.asarray(sums)
    present = np.cumsum(changes, axis=1)
    counts = {"rows": rows, "users_with_rows": logged, "new": new, "users": present.sum(axis=0)}
    by_state = {f"in_{state}": it for state, it in zip(states, present, strict=True)}
    return pa.table({"period_start": names, **counts, **by_state})


def _tally(derived: Derived, starts: Floats, positions: Floats) -> Ints:
    """(3 + states, periods): rows, users with rows, new users, and the change in each state."""
    histories, paths, window = derived.histories, derived.paths, derived.spec.window
    size, states = len(starts), len(derived.spec.outcome.states)
    inside = (histories.time >= window.first) & (histories.time < window.as_of)
    user = histories.user[inside]
    period = starts[1:].searchsorted(histories.time[inside], side="right")
    first = np.diff(user * size + period, prepend=-1) != 0

    begins = positions[1:].searchsorted(paths.position, side="right")
    ends = np.append(begins[1:], 0)[: len(begins)]
    ends[paths.offsets[derived.seen + 1] - 1] = positions.searchsorted(paths.end[derived.seen])
    entered, left = (
        np.bincount(paths.state * (size + 1) + it, minlength=states * (size + 1))
        for it in (begins, np.maximum(ends, begins))
    )
    counted = period, period[first], begins[paths.offsets[derived.seen]]
    changes = (entered - left).reshape(states, -1)[:, :size]
    return np.vstack([*(np.bincount(it, minlength=size) for it in counted), changes])


def _transitions(snapshot: Snapshot, counts: Ints, exposure: Floats) -> pa.Table:
    states = snapshot.spec.outcome.states
    columns = {f"to_{state}": counts[:, at] for at, state in enumerate(states)}
    spent = exposure if snapshot.spec.window.clock.continuous else exposure.astype(np.int64)
    return pa.table({"from": states, **columns, "exposure": spent})


def _story(snapshot: Snapshot, user: str, job: Job) -> dict[str, pa.Table]:
    for bucket in range(snapshot.buckets):
        stored = snapshot.histories(bucket)
        derived = Derived.of(stored, snapshot.spec)
        if (at := pc.index(derived.histories.user_id, user).as_py()) >= 0:
            break
    else:
        raise ConfigError(
            f"There is no user {user!r} in {job.input.user!r}. Spell the id as the data do, or "
            "look for it among the rejected and filtered rows."
        )
    tables = {"events": _events(snapshot, snapshot.spec, derived.histories, at)}
    for other in snapshot.spec.others:
        if (name := other.source.section) != "input":
            histories = stored[name]
            if (there := pc.index(histories.user_id, user).as_py()) >= 0:
                tables[f"rows of [{name}]"] = _events(snapshot, other, histories, there)
    clock, states = snapshot.spec.window.clock, snapshot.spec.outcome.states
    own = slice(*derived.paths.offsets[at : at + 2])
    since = time_column(derived.paths.position[own], clock)
    if pa.types.is_timestamp(since.type):
        since = since.cast(pa.timestamp("us", clock.timezone))
    tables["states"] = pa.table(
        {"since": since, "state": np.take(states, derived.paths.state[own])}
    )
    for users in derived.only(np.intersect1d(derived.seen, at)).partitions():
        statistics = users.statistics
        tables["transitions"] = _transitions(snapshot, statistics.counts[0], statistics.exposure[0])
    if latest := job.output.path and read_latest(job.output.path):
        rows = (it.filter(pc.field("user_id") == user) for it in scan_table(latest.folder, "users"))
        tables[f"forecast as of {latest.manifest.as_of}"] = pa.concat_tables(rows).drop(["user_id"])
    return tables


def _events(snapshot: Snapshot, spec: SessionSpec, histories: Histories, user: int) -> pa.Table:
    own, source = slice(*histories.offsets[user : user + 2]), spec.source

    def spelled(instants: Floats) -> list[str | None]:
        return [spec.window.clock.text(it) if np.isfinite(it) else None for it in instants]

    columns: dict[str, object] = {source.time: spelled(histories.time[own])}
    if source.label:
        columns[source.label] = np.take(spec.labels, histories.value[own])
    for role in (END, TO, AMOUNT):
        if role in histories.features:
            values = histories.features[role][own]
            columns[source.payload[role]] = spelled(values.to_numpy()) if role == END else values
    files = [it.path for it in snapshot.catalogs[source.section].sources]
    return pa.table(columns | {"file": np.take(files, histories.source[own])})
