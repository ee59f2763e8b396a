"""Finding where the rows of a CSV file end, given that a quoted field may hold line breaks."""

import re

import numpy as np
import pyarrow.compute as pc

from sojourn.core.errors import DataError
from sojourn.sources import text
from sojourn.sources.buffers import blob

_BREAK = rb"(?:\r?\n|\r(?=[^\n]))"
_REST_OF_QUOTED = rb'[^"]*+(?:""[^"]*+)*+"'


class Quoting:
    """Arrow's grammar of CSV for one separator. A quote is special only at the start of a field."""

    def __init__(self, separator: str) -> None:
        ends = rf"{separator}\r\n".encode()
        row = rb'(?:[^"\r\n]++|(?<![^%b])"%b|(?<=[^%b])")*+' % (ends, _REST_OF_QUOTED, ends)
        self._row = re.compile(row + _BREAK)
        self._rest_of_row = re.compile(_REST_OF_QUOTED + row + _BREAK)
        # Text may follow a closing quote only if the field is on one line.
        field = rb'(?:"(?:[^"]|"")*"|(?:"(?:[^"\r\n]|"")*")?[^"%b][^%b]*|)' % (ends, ends)
        self._well_formed = rb"\A(?:%b[%b])*%b\z" % (field, ends, field)
        self._well_formed_fields = re.compile(rb"(?:%b[%b])*+" % (field, ends))

    def row_end(self, data: bytes, at: int) -> int | None:
        """Find the end of a row soon after `at` without the text before it, or None if in doubt.

        A line starts either a row or the rest of a quoted field. Both readings are followed until
        they agree, which the next quoted field nearly always brings about.
        """
        line = re.compile(_BREAK).search(data, at)
        if not line:
            return None
        line_start = line.end()
        rest_of_row = data.find(b'"', line_start) >= 0 and self._rest_of_row.match(data, line_start)
        if not rest_of_row:
            # No field is quoted for most of a window; `check` would refuse one that was.
            return line_start if len(data) - line_start > text.WINDOW_BYTES // 2 else None
        behind, ahead = line_start, rest_of_row.end()
        while behind != ahead:
            row = self._row.match(data, behind)
            if not row:
                return None
            behind, ahead = sorted((row.end(), ahead))
        return ahead

    def last_row_end(self, data: bytes) -> int:
        """Return the end of a late row in text that starts with a row, or else 0."""
        if b'"' not in data:
            return text.last_line_end(data)
        for reach in (text.HEAD_BYTES, text.WINDOW_BYTES):
            if len(data) > 2 * reach:
                end = self.row_end(data, len(data) - reach)
                if end:
                    return end
        end = 0
        while row := self._row.match(data, end):
            end = row.end()
        return end

    def check(self, data: bytes, rows: int) -> None:
        """Refuse a stray quote, which would silently take the rows after it into one field.

        `rows` is the number that Arrow found in `data`. If that is the number of lines, only the
        last line can hold an open quote.
        """
        last = text.last_line_end(data[-text.HEAD_BYTES : -1].rstrip(b"\r"))
        breaks = b"\n" if b"\n" in data else b"\r"
        lines = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord(breaks)) + 1
        if lines == rows and self._is_well_formed(data[-text.HEAD_BYTES :][last:]):
            return
        if not self._is_well_formed(data):
            well_formed = self._well_formed_fields.match(data)
            start = text.last_line_end(data[: well_formed.end() + 1]) if well_formed else 0
            line = data[start : start + 100].splitlines()[0].decode(errors="replace")
            raise DataError(
                f"a quote opens in the line {line!r} and is not properly closed within "
                f"{text.WINDOW_BYTES // 2 // 1024} kB. "
                "Close it, and double any quote inside the field."
            )

    def _is_well_formed(self, data: bytes) -> bool:
        return pc.match_substring_regex(blob(data), self._well_formed)[0].as_py()
