"""The account of each chunk that is read: its rows, days and labels, which the catalog keeps."""

import uuid
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Floats, read_only
from sojourn.core.errors import DataError
from sojourn.core.limits import MAX_LABELS
from sojourn.core.sections import END, TO, Table
from sojourn.core.survey import Survey
from sojourn.core.time import DAY, Clock
from sojourn.history.catalog import Piece
from sojourn.kernels.events.survey import ROWS, first_seen, tally_days
from sojourn.sources import Events, Split, buffers
from sojourn.storage import files
from sojourn.storage.batches import write_batches


@dataclass(frozen=True, eq=False)
class Reading:
    """What one chunk of a file held, without the events themselves."""

    file: str
    number: int
    """The chunk's order within its split."""
    piece: Piece
    survey: Survey
    text_features: frozenset[str]
    """The features that the chunk holds as text."""
    rejects: str | None
    """The temporary file that holds its rejected rows, if there are any."""

    @classmethod
    def of(cls, events: Events, split: Split, number: int, clock: Clock, folder: str) -> Self:
        """Take account of a chunk, and write its rejected rows under the work `folder`."""
        time, label = _with_ends_of_moves(events)
        first, last = float(time.min(initial=np.inf)), float(time.max(initial=-np.inf))
        labels = {"": first} if len(time) else {}
        if label is not None:
            check_labels(len(label.dictionary), split.source)
            codes = read_only(buffers.view(label.indices, np.int32))
            first_times = first_seen(codes, time, len(label.dictionary))
            labels = dict(zip(label.dictionary.to_pylist(), first_times.tolist(), strict=True))
        days: Floats = np.empty((0, 3))
        if len(time) and split.source.time:
            days = _days(time, first, last, clock)
        piece = Piece(
            split=split.index,
            length=events.length,
            blank=events.blank,
            filtered=events.filtered,
            first=first,
            last=last,
        )
        text_features = frozenset(
            name
            for name, column in events.features.items()
            if column.type == pa.string() and column.null_count < len(column)
        )
        rejects = _keep_rejects(events, folder)
        return cls(split.file, number, piece, Survey(days, labels), text_features, rejects)


def _with_ends_of_moves(events: Events) -> tuple[Floats, pa.DictionaryArray | None]:
    """Return the times and labels. A move's end is an event too, of the state that it leads to."""
    time, label = events.time, events.label
    target = events.features.get(TO)
    if target is not None and label is not None:
        time = np.append(time, events.features[END].to_numpy())
        label = label.cast(pa.string())
        label = pa.concat_arrays([label, pc.coalesce(target, label)]).dictionary_encode()
    return read_only(time), label


def _days(time: Floats, first: float, last: float, clock: Clock) -> Floats:
    """Tally the days that have events. A numeric axis has no days, and so gets a single row."""
    if not clock.timezone:
        return np.array([[len(time), first, last]])
    origin = first // DAY * DAY
    days = tally_days(time, origin, DAY, int((last - origin) / DAY) + 1)
    return days[days[:, ROWS] > 0]


def check_labels(count: int, table: Table) -> None:
    """Refuse a state or event column with `count` distinct values, if that is too many."""
    if count > MAX_LABELS:
        key = "state" if table.state else "event"
        raise DataError(
            f"The column {table.label!r} has more than {MAX_LABELS:,} different values. "
            f"Check that [{table.section}].{key} names the right column."
        )


def _keep_rejects(events: Events, folder: str) -> str | None:
    if not len(events.rejects):
        return None
    location = files.join(folder, "spill", f"{uuid.uuid4().hex}.rejects.arrow")
    write_batches(location, events.rejects.combine_chunks().to_batches())
    return location
