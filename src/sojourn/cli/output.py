"""Writing the table that a command makes."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sojourn.core.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa

_FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"


def table_writer(output: Path) -> Callable[[pa.Table, Path], None]:
    """Chosen before the work is done, so that a bad name fails at once."""
    from pyarrow import parquet

    write = {".parquet": parquet.write_table, ".csv": _write_csv}.get(output.suffix.lower())
    if not write:
        raise ConfigError(f"Cannot tell the format of {output}. End its name in .parquet or .csv.")
    return write


def _write_csv(table: pa.Table, output: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    import pyarrow as pa
    from pyarrow import compute, csv

    def inert(column: pa.Array) -> pa.Array:
        kind = getattr(column.type, "value_type", column.type)
        if kind not in (pa.string(), pa.large_string()):
            return column
        return compute.replace_substring_regex(column.cast(kind), f"(?s){_FORMULA}", r"'\1")

    names = inert(pa.array(table.column_names)).to_pylist()
    csv.write_csv(pa.table([inert(column) for column in table.columns], names), output)
