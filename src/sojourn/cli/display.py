"""Progress while a verb works, and the closing summary."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from sojourn.core import progress

if TYPE_CHECKING:
    import pyarrow as pa
    from rich.progress import Progress

    from sojourn.pipelines.check import Check
    from sojourn.storage.runs import Run

_MOST_NOTES = 4
_MOST_ROWS = 4_000


@contextmanager
def showing_progress() -> Iterator[None]:
    with _listener() as listener, progress.listening(listener):
        yield


def show(verb: Callable[[], Run]) -> None:
    with showing_progress():
        run = verb()
    print("\n".join(_closing_lines(run)))


def print_table(table: pa.Table) -> None:
    rows = zip(*(_cells(column.to_pylist()) for column in table[:_MOST_ROWS].columns), strict=True)
    print("\n".join(_aligned([table.column_names, *map(list, rows)])))
    if len(table) > _MOST_ROWS:
        print(f"... and {len(table) - _MOST_ROWS:,} more rows")


def print_check(check: Check) -> None:
    print("\n".join([*_counts(check.run), *_notes(check.run, most=None)]))
    for name, table in check.tables.items():
        if len(table) or name != "rejects":
            print(f"\n{'First rejects' if name == 'rejects' else name[0].upper() + name[1:]}")
            print_table(table)


def _cells(values: list[object]) -> list[str]:
    digits = 4 * any(isinstance(it, float) and not it.is_integer() for it in values)
    return [
        "" if it is None else f"{it:,.{digits}f}" if isinstance(it, float) else str(it)
        for it in values
    ]


def _aligned(table: list[list[str]]) -> Iterator[str]:
    # A name from the data must not move the cursor.
    table = [[it if it.isprintable() else repr(it) for it in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for label, *cells in table:
        yield "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


class _Bars:
    def __init__(self, bars: Progress) -> None:
        self.bars = bars

    def begin(self, step: str, total: float | None) -> None:
        for task in self.bars.task_ids:
            self.bars.update(task, total=1, completed=1)
        self.bars.add_task(step, total=total)

    def advance(self, amount: float) -> None:
        self.bars.advance(self.bars.task_ids[-1], amount)


class _Lines:
    def begin(self, step: str, total: float | None) -> None:
        print(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {step}", file=sys.stderr, flush=True)

    def advance(self, amount: float) -> None:
        """A log has no use for a bar."""


@contextmanager
def _listener() -> Iterator[progress.Listener]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        yield _Bars(bars)


def _closing_lines(run: Run) -> Iterator[str]:
    from sojourn.report.facts import headline

    manifest = run.manifest
    yield from _counts(run)
    if "fit" in manifest.stages and not manifest.run:
        model = run.model
        yield f"Model    {model.family}, log-likelihood {model.log_likelihood:,.3f}"
    if manifest.run:
        yield from ["", *_aligned(headline(run, most=6)), ""]
    yield from _notes(run, _MOST_NOTES)
    yield f"Files    {run.folder if manifest.run else run.work}"
    if manifest.run:
        yield f"Report   {run.folder}/report.html"


def _counts(run: Run) -> Iterator[str]:
    from sojourn.report.facts import row_counts

    manifest = run.manifest
    yield "Rows     " + "; ".join(row_counts(manifest.rows))
    for table, rows in manifest.other_rows.items():
        yield f"         [{table}]: " + "; ".join(row_counts(rows))
    yield f"Users    {manifest.users:,} as of {manifest.as_of}"


def _notes(run: Run, most: int | None) -> Iterator[str]:
    for stage in run.manifest.stages.values():
        yield from (f"Note     {note}" for note in stage.notes[:most])
        if more := len(stage.notes) - len(stage.notes[:most]):
            yield f"Note     {more} more are in the manifest and the report."
