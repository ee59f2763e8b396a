"""Finding the job's columns among those of a file."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.errors import ConfigError, DataError
from sojourn.core.sections import Table
from sojourn.sources.buffers import whole

Address = tuple[str, ...]
"""A column's name in a file, followed by the names of fields nested in it."""

Wanted = Mapping[str, str]
"""Each column name that the job gives, and the key that gives it. With none, all are wanted."""

_COLUMN_KEYS = [
    "user",
    "time",
    "state",
    "event",
    "end",
    "signup",
    "to",
    "status",
    "amount",
    "event_id",
]
_SHOWN = 40
_MOST_UNASKED = 1_000


def wanted_columns(source: Table, features: Sequence[str]) -> Wanted:
    keys = {key: getattr(source, key, None) for key in _COLUMN_KEYS}
    used = {source.user, source.time, source.label, *source.payload.values()} - {None}
    named = {
        name: f"[{source.section}].{key}" for key, name in keys.items() if name and name in used
    }
    return dict.fromkeys(features, "features") | dict.fromkeys(source.where, "where") | named


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """A name without what varies between exports: case, spaces, underscores and hyphens."""
    return re.sub(r'[\s_"\ufeff-]', "", unicodedata.normalize("NFKC", name)).casefold()


def locate(
    wanted: Wanted, present: Sequence[Address], partitions: Iterable[str] = ()
) -> dict[str, Address]:
    """Where each wanted column is. One that only a partition supplies is left out."""
    names, keys, found = [".".join(address) for address in present], list(partitions), {}
    if not wanted:
        return {name: present[names.index(name)] for name in names[:_MOST_UNASKED] if name.strip()}
    for name, key in wanted.items():
        places = [place for place, other in enumerate(names) if other == name]
        if not places and name not in keys:
            places = [place for place, other in enumerate(names) if fold(other) == fold(name)]
        if len(places) > 1:
            twins = " and ".join(repr(names[place]) for place in places)
            raise ConfigError(f"{key} is {name!r}, which fits the columns {twins}. Rename one.")
        if places:
            found[name] = present[places[0]]
        elif fold(name) not in map(fold, keys):
            raise ConfigError(_missing(key, name, names + keys))
    return found


def addresses(fields: Iterable[pa.Field], lists: bool = True) -> Iterator[Address]:
    """Every column of a schema, with structs opened up."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from ((field.name, *rest) for rest in addresses(field.type, lists))
        elif lists or not pa.types.is_nested(field.type):
            yield (field.name,)


def select(table: pa.Table | pa.RecordBatch, found: Mapping[str, Address]) -> dict[str, pa.Array]:
    columns = {}
    for name, (top, *nested) in found.items():
        column = whole(pc.struct_field(table[top], nested) if nested else table[top])
        if pa.types.is_nested(column.type) and not pa.types.is_run_end_encoded(column.type):
            raise DataError(f"{name!r} is of type {column.type}. Name a column of single values.")
        columns[name] = column
    return columns


def _missing(key: str, name: str, names: Sequence[str]) -> str:
    by_fold = {fold(other): other for other in names}
    close = difflib.get_close_matches(fold(name), by_fold, n=1, cutoff=0.4)
    shown = ", ".join(repr(other[:60]) for other in names[:_SHOWN]) or "none"
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    cure = f"Did you mean {by_fold[close[0]]!r}?" if close else "Name one of them."
    return f"{key} names {name!r}, but there is no such column. There are {shown}{more}. {cure}"
