"""What a column's name and first values say of it."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Floats
from sojourn.core.sections import Table
from sojourn.sources.dates import ORDERS
from sojourn.sources.payload import NOTHING
from sojourn.sources.times import COMMA, POINT, Convention, is_calendar, read_times, readings
from sojourn.sources.values import as_text, keep_where, matches, parse_numbers
from sojourn.sources.wall_clock import EARLIEST, LATEST

_TIME_WORDS = re.compile(
    r"\b(\w*time|timestamp|ts|\w*date|datum|fecha|day|month|year|at|on|when|created|epoch"
    r"|start|end|from|to)\b"
)
_MOST = 0.8


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: pa.Array
    source: Table

    @cached_property
    def words(self) -> str:
        """`properties.$distinctId (UTC)` gives "distinct id", and `user.id` "user id"."""
        *above, last = re.sub(r"\(.*\)", "", self.name).split(".")
        name = f"{above[-1]} {last}" if above and len(last) < 3 else last
        return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()

    @property
    def depth(self) -> int:
        return self.name.count(".")

    def rank(self, *patterns: str) -> int | None:
        """The first pattern that fits all of its words."""
        return next((at for at, it in enumerate(patterns) if re.fullmatch(it, self.words)), None)

    @cached_property
    def text(self) -> pa.Array:
        try:
            text = as_text(self.values)
        except pa.ArrowException:  # Raw bytes, which can have no role.
            return pa.nulls(len(self.values), pa.string())
        return keep_where(text, ~matches(text, NOTHING))

    @property
    def filled(self) -> int:
        return len(self.text) - self.text.null_count

    @cached_property
    def distinct(self) -> list[str]:
        return self.text.drop_null().unique().to_pylist()

    @cached_property
    def numbers(self) -> Floats | None:
        """With either decimal mark, if most values are numbers."""
        axis = self.source.model_copy(update={"time_format": "number"})
        both = readings(pc.utf8_rtrim(self.text, "% \xa0"), axis)
        return self._if_most(max(both[POINT], both[COMMA], key=lambda it: np.isfinite(it).sum()))

    @cached_property
    def instants(self) -> Floats | None:
        """In any order of day and month, if most values are dates."""
        if is_calendar(self.values.type):
            column, source = self.values, self.source.model_copy(update={"time_format": None})
            return self._if_most(read_times(column, source, Convention()))
        # Ids and prices can pass for years and epochs.
        if np.isfinite(parse_numbers(self.text)).any() and not _TIME_WORDS.search(self.words):
            return None
        unordered = readings(self.text, self.source) if not self.source.time_format else {}
        order = max(unordered, key=lambda it: np.isfinite(unordered[it]).sum(), default=None)
        if order in ORDERS and (time := self._if_most(unordered[order])) is not None:
            return time
        shaped = np.any([np.isfinite(it) for it in unordered.values()], axis=0)
        text = pc.if_else(np.broadcast_to(shaped, len(self.text)), None, self.text)
        time = read_times(text, self.source, Convention(years=True))
        time = np.fmax.reduce([time, *unordered.values()])
        return self._if_most(np.where(time < EARLIEST, np.nan, np.minimum(time, LATEST)))

    def _if_most(self, values: Floats) -> Floats | None:
        return values if np.isfinite(values).sum() > _MOST * self.filled > 0 else None

    def shown(self) -> str:
        names = sorted(self.distinct)
        return ", ".join(it[:24] for it in names[:6]) + (", ..." if names[6:] else "")
