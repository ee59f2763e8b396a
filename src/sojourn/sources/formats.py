"""Telling a file's format from its first bytes, since names often lack or misstate it."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import replace

from sojourn.core.errors import ConfigError, DataError
from sojourn.core.sections import Table
from sojourn.sources.columnar import preview_ipc, preview_parquet
from sojourn.sources.columns import Wanted
from sojourn.sources.containers import Member, Sheet, list_members, list_sheets
from sojourn.sources.conventions import check_unswapped
from sojourn.sources.delimited import preview_delimited
from sojourn.sources.json_lines import preview_json_lines
from sojourn.sources.listing import InputFile
from sojourn.sources.rows import Preview, blaming, gather
from sojourn.sources.text import TextFile
from sojourn.storage.files import open_file

_COLUMNAR = {b"PAR1": preview_parquet, b"ARROW1": preview_ipc}
_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ": "xz",
}
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_UNREAD = {
    b"Obj\x01": "Avro",
    b"SQLite format": "a SQLite database",
    b"\xff\xff\xff\xff": "an Arrow stream",
    b"%PDF": "a PDF",
}


def preview(file: InputFile, source: Table, wanted: Wanted, keys: Iterable[str]) -> list[Preview]:
    """One for each table in the file. `keys` are the columns that its partitions supply."""
    with open_file(file.path) as stream:
        magic = stream.read(16)
    for start, preview_columnar in _COLUMNAR.items():
        if magic.startswith(start):
            return [preview_columnar(file, source, wanted, keys)]
    if magic.startswith(_ZIP) and (members := list_members(file)) is not None:
        return [seen for it in members for seen in _preview_inside(it, source, wanted, keys)]
    if magic.startswith((_ZIP, _OLD_WORKBOOK)):
        return _preview_workbook(file, source, wanted, keys)
    text = TextFile(file.path, file.size, None, source.encoding)
    return _preview_text(text, magic, source, wanted, keys)


def _preview_text(
    text: TextFile, magic: bytes, source: Table, wanted: Wanted, keys: Iterable[str]
) -> list[Preview]:
    """There is none if it holds only white space."""
    for start, kind in _UNREAD.items():
        if magic.startswith(start):
            raise DataError(f"this is {kind}. Save its rows as CSV, JSON Lines or Parquet.")
    codec = next((name for start, name in _COMPRESSIONS.items() if magic.startswith(start)), None)
    text = replace(text, compression=codec)
    head = text.head()
    content = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not content and not any(block.strip() for block in text.blocks(len(head), None, len)):
        return []
    if b"\0" in content[:4]:
        raise text.undecodable()
    is_json = re.match(rb"\{|\[\s*[{\]]", content) or re.search(r"\.(nd)?jsonl?\b[^/]*$", text.name)
    return [
        (preview_json_lines if is_json else preview_delimited)(text, head, source, wanted, keys)
    ]


def _preview_inside(
    part: Member | Sheet, source: Table, wanted: Wanted, keys: Iterable[str]
) -> list[Preview]:
    with blaming(repr(part.name)):
        with part.open() as stream:
            magic = stream.read(16)
        if magic.startswith((*_COLUMNAR, _ZIP, _OLD_WORKBOOK)):
            raise DataError("only text is read from inside an archive. Unpack it.")
        encoding = source.encoding if isinstance(part, Member) else "utf-8"
        text = TextFile(part.file.path, part.size, None, encoding, part)
        return _preview_text(text, magic, source, wanted, keys)


def _preview_workbook(
    file: InputFile, source: Table, wanted: Wanted, keys: Iterable[str]
) -> list[Preview]:
    """The sheets that the job names, or else the one that holds its columns."""
    found: dict[str, Preview] = {}
    lacking = []
    for sheet in list_sheets(file, source.sheet):
        try:
            found |= dict(
                zip([sheet.name], _preview_inside(sheet, source, wanted, keys), strict=False)
            )
        except ConfigError as error:
            lacking.append(error)
    if lacking and (source.sheet or not found):
        raise lacking[0]
    if len(found) > 1 and wanted and not source.sheet:
        raise ConfigError(
            f"the sheets {', '.join(map(repr, found))} all hold the job's columns. Set sheet in "
            f"[{source.section}] to one of them, or to a list."
        )
    for seen in found.values():
        for rows in gather(seen.layout.read(0, None)) if source.dated in seen.found else ():
            check_unswapped(rows.columns[source.dated], source)
    return list(found.values())
