"""Reading columns of any Arrow type as ids, labels, features and numbers. Null means missing."""

import uuid
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Bools, Floats
from sojourn.sources.buffers import characters, flags, floats, lengths, texts, view, wrap

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$"
_PROBE_ROWS = 64
_FEW_LABELS = 100
_LABEL_PROBE_ROWS = 4096
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}
"""For a float of each width."""


def plain(column: pa.Array) -> pa.Array:
    """Return the column without its dictionary, run-length, view or extension wrapping."""
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(column.type):
        return plain(pc.run_end_decode(column))
    if pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type):
        return column.cast(pa.string())
    if column.type == pa.uuid():
        distinct = column.storage.dictionary_encode()
        spelled = [str(uuid.UUID(bytes=value)) for value in distinct.dictionary.to_pylist()]
        return texts(spelled).take(distinct.indices)
    return plain(column.storage) if isinstance(column, pa.ExtensionArray) else column


def is_number(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def keep_where(column: pa.Array, keep: Bools) -> pa.Array:
    """Return the column with null wherever `keep` is false."""
    return column if keep.all() else pc.if_else(wrap(keep), column, pa.nulls(1, column.type)[0])


def spread(column: pa.Array, count: int) -> pa.Array:
    """Return at most `count` of the column's values, evenly spaced."""
    return column.take(wrap(np.arange(0, len(column), len(column) // count + 1)))


def matches(text: pa.Array, pattern: str) -> Bools:
    """Return whether a regular expression is found in each string. It is not found in a null."""
    return flags(pc.match_substring_regex(text, pattern))


def as_text(column: pa.Array) -> pa.Array:
    """Return values as trimmed text, null if empty. A whole number is spelled alike in any type."""
    column = plain(column)
    if pa.types.is_floating(column.type):
        values = floats(column)
        exact = _is_exact_integer(column)
        integers = wrap(np.where(exact, values, 0).astype(np.int64)).cast(pa.string())
        spelled = pc.if_else(wrap(exact), integers, column.cast(pa.string()))
        return keep_where(spelled, np.isfinite(values))
    text = column.cast(pa.string())
    if pa.types.is_decimal(column.type) and column.type.scale > 0:
        return pc.replace_substring_regex(text, r"\.0*$", "")
    # As signed bytes, ASCII spaces and everything beyond ASCII are at most 32.
    if characters(text).view(np.int8).min(initial=127) <= ord(" "):
        text = pc.utf8_trim_whitespace(text)
    return keep_where(text, lengths(text) > 0)


def as_user(column: pa.Array) -> pa.Array:
    """Return user ids: int64 if the column is typed as numbers and all are whole, and else text."""
    column = plain(column)
    if pa.types.is_floating(column.type):
        values, exact = floats(column), _is_exact_integer(column)
        if (exact == np.isfinite(values)).all():
            return wrap(np.where(exact, values, 0).astype(np.int64), exact)
    elif is_number(column):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    text = as_text(column)
    # pandas writes 7 as 7.0 throughout a file in which some id is missing.
    first = text.drop_null()[:1].to_pylist()
    if (
        first
        and first[0].endswith(".0")
        and matches(text.drop_null(), r"^[1-9]\d*\.0$|^0\.0$").all()
    ):
        return pc.utf8_slice_codeunits(text, 0, -2)
    # Databases dump a missing id as a word, which must not become one very busy user.
    if characters(text).max(initial=0) >= ord("N") and lengths(text).min(initial=9) <= len("NULL"):
        return keep_where(text, ~flags(pc.is_in(text, texts(["NULL", "null", r"\N"]))))
    return text


def is_rounded(column: pa.Array, user: pa.Array) -> Bools | None:
    """Find the ids that lost digits to a float or a spreadsheet, and so may stand for several
    users.

    `user` is `as_user(column)`. The result is None if no id can have been rounded.
    """
    if user.type != pa.string():
        return None
    if pa.types.is_floating(column.type):
        return np.abs(floats(column)) >= _exact_limit(column)
    if characters(user).min(initial=255) <= ord("+"):
        return matches(user, r"^\d([.,]\d+)?[eE]\+\d\d$")
    return None


def as_label(column: pa.Array) -> pa.DictionaryArray:
    """Return labels as a dictionary of text, which is cleaned once for each distinct value."""
    if not pa.types.is_dictionary(column.type):
        if not pa.types.is_integer(column.type):
            column = as_text(column)
        column = column.dictionary_encode()
    few = len(column.dictionary) <= _FEW_LABELS and column.dictionary.type == pa.string()
    # Asked in Python first, since among thousands of small files each call to Arrow counts.
    if few and column.indices.type == pa.int32() and _are_clean(column.dictionary.to_pylist()):
        return column
    names = as_text(column.dictionary).dictionary_encode()
    indices = column.indices.cast(pa.int32())
    if len(names.dictionary) < len(names):
        indices = names.indices.take(indices)
    return pa.DictionaryArray.from_arrays(indices, names.dictionary, safe=False)


def _are_clean(names: list[str | None]) -> bool:
    """Return whether the names are all distinct, trimmed and not empty."""
    return len({name for name in names if name and name == name.strip()}) == len(names)


def without_unused(label: pa.DictionaryArray) -> pa.DictionaryArray:
    """Drop from the dictionary any label that no row holds, lest it become a state."""
    indices = view(label.indices, np.int32)
    used = np.zeros(len(label.dictionary), np.bool_)
    # A few rows show most dictionaries to be in full use.
    for rows in (indices[:_LABEL_PROBE_ROWS], indices):
        used[rows] = True
        if used.all():
            return label
    renumbered = wrap((np.cumsum(used, dtype=np.int32) - 1)[indices])
    return pa.DictionaryArray.from_arrays(renumbered, label.dictionary.filter(wrap(used)))


def as_feature(column: pa.Array) -> pa.Array:
    """Return a feature as float64, null unless finite, if it is typed as numbers; else as text."""
    column = plain(column)
    if not is_number(column):
        return as_text(column)
    values = floats(column)
    return wrap(values, np.isfinite(values))


def parse_numbers(text: pa.Array) -> Floats:
    """Read plain decimal numbers, with NaN for anything else."""
    return floats(cast_or_null(text, pa.float64(), _NUMBER))


def cast_or_null(text: pa.Array, kind: pa.DataType, castable: str) -> pa.Array:
    """Cast all the text or, failing that, what matches the regular expression `castable`."""
    with suppress(pa.ArrowInvalid):
        # Arrow goes on after a failure and words an error for each, which is slow.
        spread(text, _PROBE_ROWS).cast(kind)
        return text.cast(kind)
    return keep_where(text, matches(text, castable)).cast(kind)


def _exact_limit(column: pa.Array) -> float:
    """Return the size below which the column's floats hold every whole number exactly."""
    return 2.0 ** _SIGNIFICAND_BITS[column.type.bit_width]


def _is_exact_integer(column: pa.Array) -> Bools:
    values = floats(column)
    return (np.abs(values) < _exact_limit(column)) & (values == np.floor(values))
