"""CSV files, with any usual separator."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from sojourn.core.arrays import Bools
from sojourn.core.sections import Table
from sojourn.sources.buffers import characters, lengths, texts, whole, wrap
from sojourn.sources.columns import Wanted, fold, locate
from sojourn.sources.conventions import SAMPLE_ROWS
from sojourn.sources.quoting import Quoting
from sojourn.sources.rows import VALUE_LENGTH, Layout, Preview, Rows, rejects_table
from sojourn.sources.text import TextFile

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 100
_LIKENESS_ROWS = 5
_FIGURES = re.compile(r"^\W*\d|\d{4}")
_quoting = cache(Quoting)


class Header(NamedTuple):
    separator: str
    names: list[str]
    rows: int
    """Its own, and those above it."""
    size: int
    """The bytes that those rows take."""


@dataclass(frozen=True)
class Delimited(Layout):
    file: TextFile
    separator: str
    width: int
    places: Mapping[str, int]
    header_rows: int
    header_size: int

    def read(self, start: int, stop: int | None) -> Iterator[Rows]:
        cut, above = _quoting(self.separator).last_row_end, 0 if start else self.header_rows
        for block in self.file.blocks(start or self.header_size, stop, cut):
            yield self._rows(block, above)
            above = 0
        if above:
            yield Rows(dict.fromkeys(self.places, texts([])), np.empty(0, np.int32), above)

    def _rows(self, block: bytes, above: int) -> Rows:
        """`above` rows, of titles and the header, come before the block."""
        table, ragged = self._parse(block, sorted(set(self.places.values())) or [0])
        length = len(table) + len(ragged)
        if b'"' in block:
            _quoting(self.separator).check(block, length)
        row = np.arange(length, dtype=np.int32)
        if ragged:
            row = np.delete(row, list(ragged))
        if _is_blank(table).any():
            filled = ~_is_blank(self._parse(block, range(self.width))[0])
            table, row = table.filter(wrap(filled)), row[filled]
        faults = {
            above + at: line for at, line in ragged.items() if line.strip(f'{self.separator}" \t')
        }
        values = texts([line[:VALUE_LENGTH] for line in faults.values()])
        rejects = [rejects_table(list(faults), "wrong number of fields", values)] if faults else []
        columns = {name: whole(table[str(place)]) for name, place in self.places.items()}
        return Rows(columns, row + above, above + length, rejects)

    def _parse(self, block: bytes, places: Sequence[int]) -> tuple[pa.Table, dict[int, str]]:
        """Some columns as text, and the rows that have the wrong number of fields."""
        ragged, names = {}, list(map(str, places))

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            ragged[row.number - 1] = row.text
            return "skip"

        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1,
                column_names=list(map(str, range(self.width))),
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                include_columns=names,
                column_types=dict.fromkeys(names, pa.string()),
            ),
        )
        return table, ragged


def preview_delimited(
    file: TextFile, head: bytes, source: Table, wanted: Wanted, keys: Iterable[str]
) -> Preview:
    needed = {fold(name) for name in wanted} - {fold(key) for key in keys}
    header = _find_header(head, needed)
    found = locate(wanted, [(name,) for name in header.names], keys)
    places = {name: header.names.index(address[0]) for name, address in found.items()}
    body = _records(_lines(head[header.size :]), header.separator)
    sample = list(itertools.islice(body, SAMPLE_ROWS))
    width = _width(header.names, sample)
    layout = Delimited(file, header.separator, width, places, header.rows, header.size)
    at = places.get(source.dated)
    times = [] if at is None else [fields[at] for fields in sample if len(fields) == width]
    extents = file.extents(header.size, head, _quoting(header.separator).row_end)
    return Preview(layout, found, extents, times, commas_likely=header.separator == ";")


def _lines(text: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    with suppress(csv.Error):
        yield from csv.reader(lines, delimiter=separator)


def _find_header(head: bytes, needed: set[str]) -> Header:
    """The first row that holds the needed names or else, of those with the most, the likeliest."""
    ranked = [((-1, 0, 0), Header(",", [], 0, 0))]
    for separator in sorted(_SEPARATORS, key=lambda it: -head.count(ord(it), 0, 1000)):
        sizes, headers = [len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)], []
        lines = _measured(_lines(head[sizes[0] :]), sizes)
        for rows, names in enumerate(itertools.islice(_records(lines, separator), _TITLE_ROWS), 1):
            headers.append(Header(separator, names, rows, sum(sizes)))
            if needed and needed <= set(map(fold, names)):
                return headers[-1]
        filled = [it for it in headers if any(it.names)]
        for at, it in enumerate(filled):
            below = [other.names for other in filled[at + 1 : at + 1 + _LIKENESS_ROWS]]
            score = len(needed.intersection(map(fold, it.names))), *_likeness(it.names, below)
            ranked.append((score, it))
    return max(ranked, key=lambda it: it[0])[1]


def _measured(lines: Iterable[str], sizes: list[int]) -> Iterator[str]:
    for line in lines:
        sizes.append(len(line.encode()))
        yield line


def _likeness(names: Sequence[str], below: Sequence[Sequence[str]]) -> tuple[int, int]:
    """A header is a row of words, above rows as wide that hold numbers or dates."""
    words = [bool(name.strip()) and not _FIGURES.search(name) for name in names]
    alike = [row for row in below if len(row) == len(names) > 1]
    figures = [any(_FIGURES.search(cell) for cell in column) for column in zip(*alike, strict=True)]
    heads = any(word and figure for word, figure in zip(words, figures, strict=False))
    return heads * len(alike) * sum(words), sum(words)


def _width(names: Sequence[str], sample: Sequence[Sequence[str]]) -> int:
    """The header's, unless it or the rows, but not both, end with a separator."""
    if all(len(fields) == len(names) for fields in sample):
        return len(names)
    widths = Counter(
        len(fields)
        for fields in sample
        if any(fields) and not "".join([*fields[len(names) :], *names[len(fields) :]]).strip()
    )
    return max([len(names), *widths], key=widths.__getitem__)


def _is_blank(table: pa.Table) -> Bools:
    blank = np.ones(len(table), np.bool_)
    for column in map(whole, table.columns):
        if blank.any():
            padded = characters(column).min(initial=255) <= ord(" ")
            blank &= lengths(pc.ascii_trim_whitespace(column) if padded else column) == 0
    return blank
