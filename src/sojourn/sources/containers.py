"""Files that hold several tables: zip archives, and workbooks, whose sheets are read as CSV."""

import csv
import io
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import IO, Any

from sojourn.core.errors import ConfigError, DataError
from sojourn.sources.listing import InputFile, is_document, is_hidden
from sojourn.storage.files import open_file

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_SPREADSHEET_DIGITS = 15


@dataclass(frozen=True)
class Member:
    """A file inside a zip archive. Its `size` is in bytes once unpacked."""

    file: InputFile
    name: str
    size: int

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with open_file(self.file.path) as stream, zipfile.ZipFile(stream) as archive:
            try:
                member = archive.open(self.name)
            except RuntimeError as error:  # A password, or an unusual compression.
                raise DataError(f"{str(error).partition(',')[0]}. Unpack the archive.") from None
            with member:
                yield member


@dataclass(frozen=True)
class Sheet:
    """A sheet of a workbook, which opens as CSV in UTF-8."""

    file: InputFile
    name: str

    @property
    def size(self) -> int:
        return len(_as_csv(_content(self.file), self.name))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(_as_csv(_content(self.file), self.name))


def list_members(file: InputFile) -> list[Member] | None:
    """Return the data files in a zip archive, or None if the archive is a workbook."""
    with open_file(file.path) as stream, zipfile.ZipFile(stream) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
    if _WORKBOOK_PARTS.intersection(entry.filename for entry in entries):
        return None
    # Copies are read once, as they are in a folder.
    distinct = {
        (entry.CRC, entry.file_size): Member(file, entry.filename, entry.file_size)
        for entry in entries
        if entry.file_size
        and not any(map(is_hidden, entry.filename.split("/")))
        and not is_document(posixpath.basename(entry.filename))
    }
    return list(distinct.values())


def list_sheets(file: InputFile, chosen: tuple[str, ...]) -> list[Sheet]:
    """Return the worksheets of a workbook that are `chosen`, or all of them if none is."""
    with _workbook(_content(file)) as book:
        kinds = {sheet.name: sheet.typ for sheet in book.sheets_metadata}
    names = [name for name, kind in kinds.items() if kind == type(kind).WorkSheet]
    unknown = set(chosen) - set(names)
    if unknown:
        name = next(iter(unknown))
        raise ConfigError(f"there is no sheet {name!r}. Choose from {', '.join(map(repr, names))}.")
    return [Sheet(file, name) for name in names if name in chosen or not chosen]


def _content(file: InputFile) -> bytes:
    with open_file(file.path) as stream:
        return stream.read()


@contextmanager
def _workbook(content: bytes) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            yield book
    except CalamineError as error:
        raise DataError(f"this workbook cannot be read: {error}. Save it again as xlsx.") from None


@lru_cache(maxsize=2)
def _as_csv(content: bytes, sheet: str) -> bytes:
    """Return a sheet of the workbook `content` as CSV.

    The cache is by content, since a run opens a sheet several times and the next may find it
    edited.
    """
    text = io.StringIO()
    with _workbook(content) as book:
        cells = book.get_sheet_by_name(sheet, load_merged_cells=False)
        if cells.start:  # An empty sheet has no first cell.
            csv.writer(text).writerows(map(_spell, row) for row in cells.iter_rows())
    return text.getvalue().encode()


def _spell(cell: object) -> object:
    """Return a cell's value as it should be written in CSV."""
    if isinstance(cell, float):
        # An id with more digits than a spreadsheet keeps must show that it lost some.
        if abs(cell) >= 10**_SPREADSHEET_DIGITS:
            return f"{cell:.15e}"
        return int(cell) if cell.is_integer() else cell
    return cell.isoformat() if isinstance(cell, date) else cell
