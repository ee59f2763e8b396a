"""Deciding, once for a whole input, how its times are written."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sojourn.core.errors import ConfigError, DataError
from sojourn.core.sections import Table
from sojourn.sources.buffers import wrap
from sojourn.sources.dates import translate
from sojourn.sources.times import (
    DAY_NUMBERS,
    MARGIN,
    POINT,
    Convention,
    misses,
    read_times,
    readings,
)
from sojourn.sources.values import as_text, matches, parse_numbers
from sojourn.sources.wall_clock import FIRST_YEAR, LAST_YEAR

SAMPLE_ROWS = 100
_PATIENCE_ROWS = 1_000_000


def decide(
    sample: pa.Array, columns: Iterable[pa.Array], source: Table, commas_likely: bool = False
) -> Convention:
    """From a sample of the times, as text, going on to `columns` only while there is doubt."""
    sample = as_text(sample).drop_null()
    if source.numeric:
        if commas_likely or matches(sample, r"\d,\d").any():
            return Convention(_vote(sample, columns, source, commas_likely))
        return Convention()
    if source.time_format:
        if source.time_format != DAY_NUMBERS:
            translate(source.time_format)
        return Convention()
    if any(np.isfinite(values).any() for values in readings(sample, source).values()):
        return Convention(_vote(sample, columns, source, commas_likely))
    numbers = parse_numbers(sample)
    years = (numbers >= FIRST_YEAR) & (numbers <= LAST_YEAR)
    return Convention(years=bool(2 * years.sum() > np.isfinite(numbers).sum() + 0.1 * len(sample)))


def check_readable(
    sample: pa.Array, columns: Iterable[pa.Array], source: Table, convention: Convention
) -> None:
    """Refuse times of which none can be read, rather than reject every row."""
    sample, seen = as_text(sample).drop_null(), 0
    if not len(sample) or np.isfinite(read_times(sample, source, convention)).any():
        return
    for column in columns:
        if np.isfinite(read_times(column, source, convention)).any():
            return
        seen += len(column)
        if seen >= _PATIENCE_ROWS:
            break
    cure = (
        f"Correct time_format, which is {source.time_format!r}."
        if source.time_format
        else f'Set time_format to "number" for a plain numeric axis, to "{DAY_NUMBERS}" for a '
        'spreadsheet\'s day numbers, or to a pattern such as "%d/%m/%Y %H:%M".'
    )
    raise ConfigError(
        f"{source.path}: the time column is {source.dated!r}, but its values, such as "
        f"{sample[0].as_py()[:60]!r}, cannot be read as times. {cure}"
    )


def check_unswapped(column: pa.Array, source: Table) -> None:
    """A spreadsheet that opens another locale's dates converts those it can, day for month."""
    text = as_text(column).drop_null().unique()
    converted = text.filter(wrap(matches(text, r"^\d{4}-\d\d-\d\d")))
    left = text.filter(wrap(matches(text, r"^\d\d?[-/.]\d\d?[-/.]\d\d")))
    if (
        len(left) > 1
        and len(converted)
        and matches(converted, r"^\d{4}-\d\d-(0\d|1[0-2])").all()
        and not matches(left, r"^(0?\d|1[0-2])[-/.](0?\d|1[0-2])[-/.]").any()
    ):
        raise DataError(
            f"{source.dated!r} holds text like {left[0].as_py()!r} beside dates like "
            f"{converted[0].as_py()!r}, so the spreadsheet has swapped the days and months that it "
            "could. Use the file that it was opened from."
        )


def _vote(
    sample: pa.Array, columns: Iterable[pa.Array], source: Table, commas_likely: bool
) -> str | None:
    """The reading that fails on far fewer distinct values than any other."""
    scanned = Counter[str]()
    examples: dict[str, str] = {}
    doubts: dict[frozenset[str], str] = {}

    def count(column: pa.Array) -> Counter[str]:
        text = as_text(column).drop_null().unique()
        rivals = readings(text, source)
        for name, values in rivals.items():
            for other, theirs in rivals.items():
                for value in text.filter(wrap(np.abs(values - theirs) > 0))[:1].to_pylist():
                    doubts.setdefault(frozenset((name, other)), value)
                only = np.isfinite(values) & np.isnan(theirs)
                for value in text.filter(wrap(only))[:1].to_pylist():
                    examples.setdefault(f"{name} not {other}", value)
        return Counter(misses(rivals))

    failures, unread = count(sample), iter(columns)
    while True:
        best, second, *_ = sorted(failures, key=failures.__getitem__)
        if failures[second] >= MARGIN or (column := next(unread, None)) is None:
            break
        # The columns repeat the sample, whose strays must not count twice.
        scanned.update(count(column))
        failures = Counter({name: max(failures[name], scanned[name]) for name in failures})
    where = f"{source.path or 'The table'}: {source.dated!r}"
    if failures[best] > max(1, failures[second] / MARGIN) or 0 < failures[best] == failures[second]:
        one, other = examples[f"{best} not {second}"], examples[f"{second} not {best}"]
        raise ConfigError(
            f"{where} holds {one!r}, written {best}, and {other!r}, written {second}. Write all "
            "times one way" + ("." if source.numeric else ", or set time_format to the right one.")
        )
    doubt = doubts.get(frozenset((best, second)))
    if failures[second] or doubt is None:
        return best
    if source.numeric and "," not in doubt and not commas_likely:
        return POINT
    cure = (
        "Save the numbers with commas between fields, a decimal point and no thousands separator."
        if source.numeric
        else f'Set time_format in [{source.section}] to a pattern such as "%d/%m/%Y".'
    )
    raise ConfigError(
        f"{where} holds {doubt!r}, which may be written {best} or {second}, and no other value "
        f"settles it. {cure}"
    )
