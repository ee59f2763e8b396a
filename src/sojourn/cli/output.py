"""Saving the table that a command makes, as Parquet or CSV."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from sojourn.core.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow as pa

# The start of text that a spreadsheet would run. A signed number is harmless.
_FORMULA = r"^([=@\t\r]|[+-].*[^\d.])"


def table_writer(output: Path) -> Callable[[pa.Table, Path], None]:
    """The function that writes the format which the name of `output` ends in.

    Call it before the work is done, so that a bad name fails at once.
    """
    from pyarrow import parquet

    write = {".parquet": parquet.write_table, ".csv": _write_csv}.get(output.suffix.lower())
    if not write:
        raise ConfigError(f"Cannot tell the format of {output}. End its name in .parquet or .csv.")
    return write


def _write_csv(table: pa.Table, output: Path) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    import pyarrow as pa
    from pyarrow import compute, csv

    def escape_formulas(column: pa.Array) -> pa.Array:
        value_type = getattr(column.type, "value_type", column.type)
        if value_type not in (pa.string(), pa.large_string()):
            return column
        return compute.replace_substring_regex(column.cast(value_type), f"(?s){_FORMULA}", r"'\1")

    names = escape_formulas(pa.array(table.column_names)).to_pylist()
    csv.write_csv(pa.table([escape_formulas(column) for column in table.columns], names), output)
