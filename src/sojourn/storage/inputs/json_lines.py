"""JSON Lines files.

Arrow parses a block if it is sound and each key keeps its type. A block that it refuses is
divided, so that only the few lines around a fault take the slow route through Python.
"""

import codecs
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from sojourn.core.errors import ConfigError, DataError
from sojourn.core.sections import Table
from sojourn.storage.inputs.buffers import texts, wrap
from sojourn.storage.inputs.columns import Address, Wanted, locate, select
from sojourn.storage.inputs.conventions import SAMPLE_ROWS
from sojourn.storage.inputs.rows import VALUE_LENGTH, Layout, Rows, Survey, rejects_table
from sojourn.storage.inputs.text import TextFile
from sojourn.storage.inputs.values import keep_where

FEW_LINES = 256
_PARTS = 8
_TYPING_LINES = 16
_SEARCH_BYTES = 16 << 20

Record = dict[str, Any]

# An id may look like a fraction, and then every digit counts.
_decode = json.JSONDecoder(parse_float=Decimal, parse_constant=lambda _: None).decode


@dataclass(frozen=True)
class JsonLines(Layout):
    file: TextFile
    found: Mapping[str, Address]
    exact: frozenset[str]
    """The columns whose integers must keep every digit."""

    def read(self, start: int, stop: int | None) -> Iterator[Rows]:
        for block in self.file.blocks(start, stop, lambda data: data.rfind(b"\n") + 1):
            yield from self._rows(block.removeprefix(codecs.BOM_UTF8))

    def _rows(self, block: bytes) -> Iterator[Rows]:
        data = np.frombuffer(block, np.uint8)
        starts = np.append(0, np.flatnonzero(data[:-1] == ord("\n")) + 1)[: len(data)]
        first = data[starts]
        row = np.flatnonzero((first != ord("\n")) & (first != ord("\r"))).astype(np.int32)
        table = self._parse(block) if (first[row] == ord("{")).all() else None
        if table is not None and len(table) == len(row):
            yield Rows(select(table, self.found), row, len(starts))
        elif len(starts) <= FEW_LINES:
            yield self._rows_by_line(block)
        else:
            cuts = [*starts[:: -(-len(starts) // _PARTS)], len(block)]
            for start, stop in itertools.pairwise(cuts):
                yield from self._rows(block[start:stop])

    def _parse(self, block: bytes) -> pa.Table | None:
        """By Arrow, with the types of the first lines."""
        records = _records(block, _TYPING_LINES)
        kinds = {}
        for name, address in self.found.items():
            values = [_get(record, address) for record in records]
            if all(value is None for value in values):
                values = [_get(record, address) for record in _next_with(address[-1], block)]
            only_flags = {type(value) for value in values} - {type(None)} == {bool}
            kinds[address] = pa.bool_() if only_flags else self._column(name, values).type
        options = arrow_json.ParseOptions(
            pa.schema(_nest(kinds)), unexpected_field_behavior="ignore"
        )
        reading = arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1)
        try:
            return arrow_json.read_json(pa.BufferReader(block), reading, options)
        except pa.ArrowInvalid:
            return None

    def _rows_by_line(self, block: bytes) -> Rows:
        lines = list(io.BytesIO(block))
        parsed = {at: _record(line) for at, line in enumerate(lines) if line.strip()}
        records = {at: record for at, record in parsed.items() if record is not None}
        faults = [at for at in parsed if at not in records]
        shown = texts([lines[at].decode().strip()[:VALUE_LENGTH] for at in faults])
        columns = {
            name: self._column(name, [_get(record, address) for record in records.values()])
            for name, address in self.found.items()
        }
        rejects = [rejects_table(faults, "malformed JSON", shown)]
        return Rows(columns, np.array(list(records), np.int32), len(lines), rejects)

    def _column(self, name: str, values: Sequence[Any]) -> pa.Array:
        """Numbers if all are, else text."""
        kinds = {type(value) for value in values if value is not None}
        numeric, dtype = ({int}, np.int64) if name in self.exact else ({int, Decimal}, np.float64)
        if kinds and kinds <= numeric and all(-(2**63) < (value or 0) < 2**63 for value in values):
            valid = np.array([value is not None for value in values])
            return wrap(np.array([value or 0 for value in values], dtype), valid)
        spelled = [_spell(value) for value in values]
        return keep_where(texts(spelled), np.array(list(map(bool, spelled)), np.bool_))


def survey_json_lines(
    file: TextFile, head: bytes, source: Table, wanted: Wanted, keys: Iterable[str]
) -> Survey:
    records = _records(head, SAMPLE_ROWS)
    if not records:
        raise DataError("this is not JSON Lines. Save it with one whole object on each line.")
    try:
        found = locate(wanted, _addresses(records[:1] if wanted else records), keys)
        if any(".".join(address) != name for name, address in found.items()):
            found = locate(wanted, _addresses(records), keys)
    except ConfigError:
        # Exports leave out keys that have no value, so one may first appear far down.
        found = locate(wanted, _addresses(_records(file.head(_SEARCH_BYTES), None)), keys)
    layout = JsonLines(file, found, frozenset({source.user}))
    time = found.get(source.dated)
    times = [_spell(_get(record, time)) for record in records] if time else []
    extents = file.extents(0, head, lambda data, at: data.find(b"\n", at) + 1 or None)
    return Survey(layout, found, extents, times)


def _record(line: bytes) -> Record | None:
    try:
        record = _decode(line.decode().removeprefix("\ufeff"))
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _records(block: bytes, limit: int | None) -> list[Record]:
    records = (record for line in io.BytesIO(block) if (record := _record(line)) is not None)
    return list(itertools.islice(records, limit))


def _next_with(key: str, block: bytes) -> list[Record]:
    """The first record, if any, in which a sparse key seems to have a value."""
    found = re.search(rb'"%b"\s*:\s*[^n\s]' % re.escape(key.encode()), block)
    return _records(block[block.rfind(b"\n", 0, found.start()) + 1 :], 1) if found else []


def _addresses(records: Iterable[Record]) -> list[Address]:
    def walk(record: Record, above: Address) -> Iterator[Address]:
        for key, value in record.items():
            if isinstance(value, dict):
                yield from walk(value, (*above, key))
            else:
                yield (*above, key)

    return list(dict.fromkeys(address for record in records for address in walk(record, ())))


def _get(value: Any, address: Address) -> Any:
    for key in address:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _spell(value: Any) -> str:
    """Empty for what is not a single value."""
    if isinstance(value, Decimal):
        return str(int(value) if value.copy_abs() < 2**53 and value == int(value) else value)
    if isinstance(value, int):
        return json.dumps(value)
    return value if isinstance(value, str) else ""


def _nest(kinds: Mapping[Address, pa.DataType]) -> list[pa.Field]:
    fields = []
    for top in dict.fromkeys(address[0] for address in kinds):
        inner = {address[1:]: kind for address, kind in kinds.items() if address[0] == top}
        fields.append(pa.field(top, inner[()] if () in inner else pa.struct(_nest(inner))))
    return fields
