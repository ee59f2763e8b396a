"""Writing the table that a command makes."""

from collections.abc import Callable
from pathlib import Path

from sojourn.core.errors import ConfigError


def table_writer(output: Path) -> Callable[[object, Path], None]:
    """Chosen before the work is done, so that a bad name fails at once."""
    from pyarrow import csv, parquet

    write = {".parquet": parquet.write_table, ".csv": csv.write_csv}.get(output.suffix.lower())
    if not write:
        raise ConfigError(f"Cannot tell the format of {output}. End its name in .parquet or .csv.")
    return write
