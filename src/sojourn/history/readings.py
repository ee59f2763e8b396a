"""What each piece of a file held: its rows, days and labels, which the catalog keeps."""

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
from sojourn.kernels.events.survey import first_seen, tally_days
from sojourn.sources import Events, Split, buffers
from sojourn.storage import files
from sojourn.storage.batches import write_batches


@dataclass(frozen=True, eq=False)
class Reading:
    file: str
    number: int
    """Among the pieces of its split."""
    piece: Piece
    survey: Survey
    text_features: frozenset[str]
    rejects: str | None

    @classmethod
    def of(cls, events: Events, split: Split, number: int, clock: Clock, folder: str) -> Self:
        time, label = events.time, events.label
        if (target := events.features.get(TO)) is not None and label is not None:
            # A move's end is an event too, of the state that it leads to.
            time = np.append(time, events.features[END].to_numpy())
            label = label.cast(pa.string())
            label = pa.concat_arrays([label, pc.coalesce(target, label)]).dictionary_encode()
        time = read_only(time)
        first, last = float(time.min(initial=np.inf)), float(time.max(initial=-np.inf))
        days: Floats = np.empty((0, 3))
        labels = {"": first} if len(time) else {}
        if label is not None:
            check_labels(len(label.dictionary), split.source)
            codes = read_only(buffers.view(label.indices, np.int32))
            seen = first_seen(codes, time, len(label.dictionary))
            labels = dict(zip(label.dictionary.to_pylist(), seen.tolist(), strict=True))
        if len(time) and split.source.time:
            days, origin = np.array([[len(time), first, last]]), first // DAY * DAY
            if clock.timezone:
                days = tally_days(time, origin, DAY, int((last - origin) / DAY) + 1)
        piece = Piece(
            split=split.index,
            length=events.length,
            blank=events.blank,
            filtered=events.filtered,
            first=first,
            last=last,
        )
        texts = frozenset(
            name
            for name, it in events.features.items()
            if it.type == pa.string() and it.null_count < len(it)
        )
        survey = Survey(days[days[:, 0] > 0], labels)
        return cls(split.file, number, piece, survey, texts, _keep_rejects(events, folder))


def check_labels(count: int, table: Table) -> None:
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
