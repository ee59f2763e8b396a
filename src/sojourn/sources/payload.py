"""The columns that a job may add to a row: an end or a signup, an amount, and those of a filter."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Bools, Floats
from sojourn.core.sections import AMOUNT, Cell, Table
from sojourn.sources.buffers import characters, flags, floats, texts, wrap
from sojourn.sources.conventions import decide
from sojourn.sources.times import Convention, read_times
from sojourn.sources.values import as_text, is_number, matches, plain, spread
from sojourn.sources.wall_clock import EARLIEST, LATEST

NOTHING = r"(?i)^(null|none|na|n/a|nan|nat|\\N|-|infinity|0000-00-00( 00:00:00)?)$"


def passes(column: pa.Array, wanted: Cell | tuple[Cell, ...]) -> Bools:
    """Whether each value is one of those wanted, as text in any letter case."""
    spelled = [
        str(it).strip().lower() for it in (wanted if isinstance(wanted, tuple) else [wanted])
    ]
    spelled += [f"{it}.0" for it in spelled if it.isdigit()]
    return flags(pc.is_in(pc.utf8_lower(as_text(column)), texts(spelled))) | (
        "" in spelled and flags(as_text(column).is_null())
    )


def read_ends(column: pa.Array, source: Table, convention: Convention) -> Floats:
    """Infinite where there is none, or one like 9999-12-31 that stands for none; NaN if unread."""
    end = read_times(column, source, convention).copy()
    end[_is_missing(column, end)] = np.inf
    if not source.numeric:
        end[(end >= LATEST) | (end < EARLIEST)] = np.inf
    return end


def decimal_mark(columns: Iterator[pa.Array], source: Table, commas_likely: bool) -> str | None:
    first = next((column for column in columns if len(column)), None)
    if first is None or is_number(plain(first)):
        return None
    bare = map(_without_currency, chain([first], columns))
    sample = _without_currency(spread(first, 1_000))
    return decide(sample, bare, _as_numbers(source), commas_likely).reading


def read_amounts(column: pa.Array, source: Table, convention: Convention) -> pa.Array:
    """Null where there is none; NaN if unread."""
    if is_number(column):
        amount = floats(column).copy()
    else:
        marked = Convention(convention.decimal_mark)
        amount = read_times(_without_currency(column), _as_numbers(source), marked).copy()
    amount[~np.isfinite(amount)] = np.nan
    return wrap(amount, ~_is_missing(column, amount))


def _is_missing(column: pa.Array, read: Floats) -> Bools:
    missing = np.isnan(read)
    text = as_text(column.filter(wrap(missing)))
    missing[missing] = flags(text.is_null()) | matches(text, NOTHING)
    return missing


def _as_numbers(source: Table) -> Table:
    """Amounts are spelled as a numeric axis is."""
    return source.model_copy(update={"time": source.payload[AMOUNT], "time_format": "number"})


def _without_currency(column: pa.Array) -> pa.Array:
    text = as_text(column)
    if not (characters(text).view(np.int8) <= ord("(")).any():  # As signed bytes: non-ASCII too.
        return text
    text = pc.replace_substring_regex(text, r"\s*\p{Sc}\s*|\s*%$", "")
    return pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
