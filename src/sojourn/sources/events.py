"""From the rows of a file to events, with a reason for each row left out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.sections import AMOUNT, END, EVENT_ID, STATUS, TO, Table
from sojourn.sources import payload, values
from sojourn.sources.buffers import flags, texts, wrap
from sojourn.sources.rows import VALUE_LENGTH, Rows, rejects_table
from sojourn.sources.times import Convention, read_times
from sojourn.sources.wall_clock import EARLIEST, LATEST

_NO_REJECTS = rejects_table([], "", texts([]))


@dataclass(frozen=True)
class Events:
    """Consecutive rows of a file, of which each is an event, blank, filtered or rejected."""

    user: pa.Array
    """Int64 or text, with no nulls."""
    time: Floats
    """An instant, or minus infinity in a table with no time. May be read-only."""
    label: pa.DictionaryArray | None
    """Text, with no nulls. Each entry of the dictionary is distinct, and is used."""
    features: dict[str, pa.Array]
    """Float64 or text, with nulls. The table's payload is here too."""
    row: Ints
    """Each event's position among the rows covered, from 0."""
    length: int
    blank: int
    """How many rows were empty, titles or the header."""
    filtered: int
    """How many did not pass `where`."""
    rejects: pa.Table
    """`row`, `reason` and the offending `value`, in the order of rows."""


def clean(rows: Rows, source: Table, features: Sequence[str], convention: Convention) -> Events:
    columns, row = rows.columns, rows.row
    ids = values.plain(columns[source.user])
    user = values.as_user(ids)
    label = values.as_label(columns[source.label]) if source.label else None
    extras = {name: values.as_feature(columns[name]) for name in features}
    rejects = [_NO_REJECTS, *rows.rejects]
    keep = np.ones(len(row), np.bool_)

    def reject(reason: str, faulty: Bools | None, shown: pa.Array | None = None) -> None:
        """Each row is rejected once, for its first fault."""
        if faulty is None or not (faulty := faulty & keep).any():
            return
        keep[faulty] = False
        value = pa.repeat(texts([""])[0], int(faulty.sum()))
        if shown is not None:
            value = pc.utf8_slice_codeunits(_spell(shown, faulty), 0, VALUE_LENGTH)
        rejects.append(rejects_table(row[faulty], reason, value))

    for name, wanted in source.where.items():
        keep &= payload.passes(columns[name], wanted)
    if source.sparse and label is not None:
        keep &= flags(label.is_valid())
    filtered = len(keep) - int(np.count_nonzero(keep))
    reject("no user", _nulls(user))
    reject("rounded user id", values.is_rounded(ids, user), user)
    time: Floats = np.full(0 if source.time else len(row), -np.inf)
    if source.time:
        times = values.plain(columns[source.time])
        time = read_times(times, source, convention)
        earliest, latest = (-np.inf, np.inf) if source.numeric else (EARLIEST - 1, LATEST)
        if len(time) and not earliest < time.min() <= time.max() < latest:
            unread, missing = ~np.isfinite(time), np.zeros(len(time), np.bool_)
            missing[unread] = flags(_spell(times, unread).is_null())
            reject("no time", missing)
            reject("unreadable time", unread, times)
            reject("implausible time", (time <= earliest) | (time >= latest), times)
    if carried := source.payload.get(END):
        ends = values.plain(columns[carried])
        end = payload.read_ends(ends, source, convention)
        role = "signup" if source.section == "users" else "end"
        reject(f"unreadable {role}", np.isnan(end), ends)
        reject("ends before it starts", end < time if role == "end" else None, ends)
        extras[END] = wrap(end)
    if carried := source.payload.get(AMOUNT):
        amounts = values.plain(columns[carried])
        amount = payload.read_amounts(amounts, source, convention)
        reject("unreadable amount", flags(pc.is_nan(amount)), amounts)
        extras[AMOUNT] = amount
    if carried := source.payload.get(EVENT_ID):
        extras[EVENT_ID] = values.as_text(columns[carried])
    if carried := source.payload.get(TO):
        moved = ~payload.passes(columns[carried], getattr(source, "censored", ()))
        if status := source.payload.get(STATUS):
            happened = payload.passes(columns[status], (1, True, "yes"))
            known = happened | payload.passes(columns[status], (0, False, "no"))
            reject("unreadable status", ~known, columns[status])
            moved &= happened
            extras[STATUS] = wrap(happened.astype(np.float64))
        reject("no end", np.isinf(end))
        extras[TO] = values.keep_where(values.as_text(columns[carried]), moved)
    if label is not None:
        reject("no state" if source.state else "no event", _nulls(label))

    blank = rows.length - len(row) - sum(map(len, rows.rejects))
    if not keep.all():
        mask = wrap(keep)
        user, time, row = user.filter(mask), time[keep], row[keep]
        label = None if label is None else label.filter(mask)
        extras = {name: column.filter(mask) for name, column in extras.items()}
    label = None if label is None else values.without_unused(label)
    rejected = pa.concat_tables(rejects).sort_by("row") if rejects[1:] else rejects[0]
    return Events(user, time, label, extras, row, rows.length, blank, filtered, rejected)


def _nulls(column: pa.Array) -> Bools | None:
    return flags(column.is_null()) if column.null_count else None


def _spell(column: pa.Array, chosen: Bools) -> pa.Array:
    return values.as_text(column.filter(wrap(chosen)))
