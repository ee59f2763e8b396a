"""Telling a file's format from its first bytes, since names often lack or misstate it."""

import codecs
import re
from collections.abc import Iterable

from sojourn.core.errors import DataError
from sojourn.core.sections import Table
from sojourn.storage.files import open_file
from sojourn.storage.inputs.columnar import survey_ipc, survey_parquet
from sojourn.storage.inputs.columns import Wanted
from sojourn.storage.inputs.delimited import survey_delimited
from sojourn.storage.inputs.json_lines import survey_json_lines
from sojourn.storage.inputs.listing import InputFile
from sojourn.storage.inputs.rows import Survey
from sojourn.storage.inputs.text import TextFile

_COLUMNAR = {b"PAR1": survey_parquet, b"ARROW1": survey_ipc}
_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
}
_UNREAD = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\xfd7zXZ": "an xz archive",
    b"Obj\x01": "Avro",
    b"SQLite format": "a SQLite database",
    b"\xff\xff\xff\xff": "an Arrow stream",
}


def survey(file: InputFile, source: Table, wanted: Wanted, keys: Iterable[str]) -> Survey | None:
    """None if it holds only white space. `keys` are the columns that its partitions supply."""
    with open_file(file.path) as stream:
        magic = stream.read(16)
    for start, survey_columnar in _COLUMNAR.items():
        if magic.startswith(start):
            return survey_columnar(file, source, wanted, keys)
    for start, kind in _UNREAD.items():
        if magic.startswith(start):
            raise DataError(f"this is {kind}. Save its rows as CSV, JSON Lines or Parquet.")
    codec = next((name for start, name in _COMPRESSIONS.items() if magic.startswith(start)), None)
    text = TextFile(file.path, file.size, codec, source.encoding)
    head = text.head()
    content = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not content and not any(block.strip() for block in text.blocks(len(head), None, len)):
        return None
    if b"\0" in content[:4]:
        raise text.undecodable()
    is_json = re.match(rb"\{|\[\s*[{\]]", content) or re.search(r"\.(nd)?jsonl?\b[^/]*$", file.path)
    return (survey_json_lines if is_json else survey_delimited)(text, head, source, wanted, keys)
