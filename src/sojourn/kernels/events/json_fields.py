"""Checking lines of JSON, and picking the wanted fields out of them.

A *cell* is the value of one wanted key in one line, given as a range of bytes and a kind. The text,
`data`, must end with a line break and then a word of padding. `at` is a position in it. A function
that scans something returns where that ends, or 0 if it is malformed. In the hot loops a test is
added to a position, or multiplies it, so that it costs no branch.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array, Ints
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.words import (
    WORD,
    bytes_equal_to,
    copy_bytes,
    first_byte,
    load_word,
    low_bytes,
    same_bytes,
    signed,
)

NULL, TEXT, ESCAPED, INTEGER, FRACTION = range(5)
"""The kinds of cell. `true` and `false` are text, and lists and objects null."""
BLANK, OBJECT, MALFORMED = range(3)
"""The kinds of line."""

_MAX_DEPTH = 512

_NEWLINE, _SPACE, _TAB, _RETURN = b"\n \t\r"
_QUOTE, _COMMA, _COLON, _BACKSLASH = b'",:\\'
_OPEN_BRACE, _CLOSE_BRACE, _OPEN_BRACKET, _CLOSE_BRACKET = b"{}[]"
_TO_CLOSER = 2
"""In ASCII, both kinds of closing bracket come this far after the opening one."""
_MINUS, _PLUS, _POINT, _ZERO, _NINE = b"-+.09"
_LETTER_A, _LETTER_E, _LETTER_T, _LETTER_U = b"aetu"
_LOWER_CASE_BIT = 0x20
_QUESTION_MARK = ord("?")

_ESCAPES = tuple(zip(b'"\\/bfnr', b'"\\/\b\f\n\r', strict=True))
"""Each letter that may follow a backslash, but for t and u, and the byte that it stands for."""
_UNICODE_ESCAPE_BYTES = len(r"\u0000")
# The top six bits of each half of a UTF-16 surrogate pair, and the five bits that both share.
_HIGH_SURROGATE, _LOW_SURROGATE, _ANY_SURROGATE = 0x36, 0x37, 0x1B

_TRUE_WORD = int.from_bytes(b"true", "little")
_FALSE_WORD = int.from_bytes(b"false", "little")
_NULL_WORD = int.from_bytes(b"null", "little")
_NAN_WORD = int.from_bytes(b"NaN", "little")
_INFINITY_WORD = int.from_bytes(b"Infinity", "little")
_BYTE_ORDER_MARK = int.from_bytes(b"\xef\xbb\xbf", "little")


class KeyTree(NamedTuple):
    """A tree of the wanted keys. Node 0 is a line's object, and each other node a key."""

    parent: Ints
    column: Ints
    """The column of `Cells` that each node fills, or -1 for a key that only holds others."""
    offsets: Ints
    names: Array
    """The keys in UTF-8, with padding. Node n has those from `offsets[n]` to `offsets[n + 1]`."""


class Cells(NamedTuple):
    """The range of bytes and the kind of each cell. Each array is (columns, objects)."""

    start: Ints
    stop: Ints
    kind: Ints


@kernel
def scan_lines(
    data: Array, keys: KeyTree, cells: Cells, line_kinds: Ints, line_starts: Ints
) -> None:
    """Fill in each line's kind and start, and a row of `cells` for each line that is an object."""
    closers, nodes = np.empty(_MAX_DEPTH, np.uint8), np.empty(_MAX_DEPTH, np.int64)
    scratch = np.empty(_UNICODE_ESCAPE_BYTES * len(keys.names) + WORD, np.uint8)
    at = row = 0
    for line in range(len(line_kinds)):
        line_starts[line] = at
        at += 3 * (load_word(data, at) & low_bytes(3) == _BYTE_ORDER_MARK)
        # An array with one object on each line is read too.
        at = _skip_space(data, at)
        at = _skip_space(data, at + (_byte(data, at) == _OPEN_BRACKET))
        line_kinds[line] = BLANK
        if _byte(data, at) == _OPEN_BRACE:
            for column in range(len(cells.kind)):
                cells.kind[column, row] = NULL
            end = _scan_object(data, at, keys, cells, row, (closers, nodes, scratch))
            if end:
                line_kinds[line] = OBJECT
                at = _skip_space(data, end)
            else:
                line_kinds[line] = MALFORMED
        if _byte(data, at) == _COMMA or _byte(data, at) == _CLOSE_BRACKET:
            at = _skip_space(data, at + 1)
        while _byte(data, at) != _NEWLINE:
            line_kinds[line] = MALFORMED
            at += 1
        row += line_kinds[line] == OBJECT
        at += 1


@inline_kernel
def _scan_object(
    data: Array,
    at: int,
    keys: KeyTree,
    cells: Cells,
    row: int,
    workspace: tuple[Array, Ints, Array],
) -> int:
    """Scan the object that opens at `at`, and record its wanted values in one `row` of `cells`.

    Each turn of the loop reads a value and then the key of the next. `workspace` holds, for each
    depth of nesting, the closing bracket that is due and the node of `keys` (-1 if unwanted), and
    then room for a key without its escapes.
    """
    closers, nodes, scratch = workspace
    depth, node = -1, 0
    while True:
        byte = _byte(data, at)
        start = at
        kind = NULL
        opened = byte in (_OPEN_BRACE, _OPEN_BRACKET)
        if opened:
            at += 1
        elif byte == _QUOTE:
            at, kind = _scan_text(data, at + 1)
            start += 1
        else:
            at, kind = _scan_literal(data, at)
        if not at or (opened and depth + 1 == _MAX_DEPTH):
            return 0
        if node > 0 and keys.column[np.uint64(node)] >= 0:
            place = np.uint64(keys.column[np.uint64(node)]), np.uint64(row)
            cells.start[place], cells.stop[place], cells.kind[place] = start, at, kind
        at = _skip_space(data, at + (byte == _QUOTE))
        if opened:
            depth += 1
            closers[np.uint64(depth)], nodes[np.uint64(depth)] = byte + _TO_CLOSER, node
        while _byte(data, at) == closers[np.uint64(depth)]:
            if not depth:
                return at + 1
            at = _skip_space(data, at + 1)
            depth -= 1
            opened = False
        if not opened:
            if _byte(data, at) != _COMMA:
                return 0
            at = _skip_space(data, at + 1)
        node = -1
        if closers[np.uint64(depth)] == _CLOSE_BRACE:
            if _byte(data, at) != _QUOTE:
                return 0
            end, kind = _scan_text(data, at + 1)
            if not end:
                return 0
            parent = nodes[np.uint64(depth)]
            size = end - at - 1
            if kind == TEXT:
                node = _find_key(keys, parent, data, at + 1, size)
            elif size + WORD <= len(scratch):
                node = _find_key(keys, parent, scratch, 0, _unescape(data, at + 1, end, scratch, 0))
            at = _skip_space(data, end + 1)
            if _byte(data, at) != _COLON:
                return 0
            at = _skip_space(data, at + 1)


@inline_kernel
def _byte(data: Array, at: int) -> int:
    return signed(data[np.uint64(at)])


@inline_kernel
def _skip_space(data: Array, at: int) -> int:
    while _byte(data, at) <= _SPACE and _byte(data, at) in (_SPACE, _TAB, _RETURN):
        at += 1
    return at


@inline_kernel
def _find_key(keys: KeyTree, parent: int, data: Array, at: int, size: int) -> int:
    """Return the child of the node `parent` whose name is the `size` bytes at `at`, or -1."""
    for node in range(np.uint64(1), np.uint64(len(keys.parent) * (parent >= 0))):
        first = keys.offsets[node]
        may_match = (
            keys.offsets[node + np.uint64(1)] - first == size and keys.parent[node] == parent
        )
        if may_match and same_bytes(data, at, keys.names, first, size):
            return signed(node)
    return -1


@inline_kernel
def _scan_text(data: Array, at: int) -> tuple[int, int]:
    """Scan a string from its first character. Returns its closing quote's position and its kind."""
    kind = TEXT
    while True:
        word = load_word(data, at)
        stops = bytes_equal_to(word, _QUOTE) | bytes_equal_to(word, _BACKSLASH)
        stops |= bytes_equal_to(word, _NEWLINE)
        if not stops:
            at += WORD
            continue
        at += first_byte(stops)
        if _byte(data, at) != _BACKSLASH:
            return at * (_byte(data, at) == _QUOTE), kind
        if _escaped(data, at) < 0:
            return 0, kind
        at += 2
        kind = ESCAPED


@inline_kernel
def _scan_literal(data: Array, at: int) -> tuple[int, int]:
    """Scan a number or keyword, and return its end and its kind.

    Python writes NaN and Infinity, which are read as null.
    """
    digits = at + (_byte(data, at) == _MINUS)
    end, kind = _skip_digits(data, digits), INTEGER
    if not end:
        word = load_word(data, at)
        if word & low_bytes(4) == _TRUE_WORD or word & low_bytes(5) == _FALSE_WORD:
            return at + 4 + (word & low_bytes(5) == _FALSE_WORD), TEXT
        if word & low_bytes(4) == _NULL_WORD or word & low_bytes(3) == _NAN_WORD:
            return at + 3 + (word & low_bytes(4) == _NULL_WORD), NULL
        return (digits + WORD) * (load_word(data, digits) == np.uint64(_INFINITY_WORD)), NULL
    if _byte(data, digits) == _ZERO and end > digits + 1:
        return 0, kind
    if _byte(data, end) == _POINT:
        end, kind = _skip_digits(data, end + 1), FRACTION
    if end and _byte(data, end) | _LOWER_CASE_BIT == _LETTER_E:
        has_sign = _byte(data, end + 1) in (_PLUS, _MINUS)
        end, kind = _skip_digits(data, end + 1 + has_sign), FRACTION
    return end, kind


@inline_kernel
def _skip_digits(data: Array, at: int) -> int:
    """Return the end of the digits that start at `at`, or 0 if there is none."""
    end = at
    while _ZERO <= _byte(data, end) <= _NINE:
        end += 1
    return end * (end > at)


@inline_kernel
def _escaped(data: Array, at: int) -> int:
    """Return the code that the escape at a backslash stands for, or -1 if it is invalid."""
    letter = _byte(data, at + 1)
    if letter != _LETTER_U:
        for name, meaning in _ESCAPES:
            if letter == name:
                return meaning
        return _TAB if letter == _LETTER_T else -1
    code = 0
    for place in range(at + 2, at + _UNICODE_ESCAPE_BYTES):
        as_digit = _byte(data, place) - _ZERO
        as_letter = (_byte(data, place) | _LOWER_CASE_BIT) - _LETTER_A + 10
        if not (0 <= as_digit <= 9 or 10 <= as_letter <= 15):
            return -1
        code = 16 * code + (as_digit if as_digit <= 9 else as_letter)
    return code


@kernel
def _unescape(data: Array, at: int, stop: int, out: Array, end: int) -> int:
    """Write `data[at:stop]` without its escapes to `out` from `end` on, and return the new end.

    The output is UTF-8. Half of a surrogate pair becomes "?".
    """
    while at < stop:
        if data[at] != _BACKSLASH:
            out[end] = data[at]
            at, end = at + 1, end + 1
            continue
        code = _escaped(data, at)
        at += _UNICODE_ESCAPE_BYTES if data[at + 1] == _LETTER_U else 2
        if (
            code >> 10 == _HIGH_SURROGATE
            and data[at] == _BACKSLASH
            and _escaped(data, at) >> 10 == _LOW_SURROGATE
        ):
            code = 0x10000 + ((code & 0x3FF) << 10) + (_escaped(data, at) & 0x3FF)
            at += _UNICODE_ESCAPE_BYTES
        if code >> 11 == _ANY_SURROGATE:
            code = _QUESTION_MARK
        # UTF-8 has a first byte that tells how many more follow, and six bits in each of those.
        more = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF)
        out[end] = (code >> 6 * more) | ((0xFF80 >> more) & 0xFF) * (more > 0)
        for place in range(1, more + 1):
            out[end + place] = 0x80 | ((code >> 6 * (more - place)) & 63)
        end += more + 1
    return end


@kernel
def spell_cells(data: Array, start: Ints, stop: Ints, kind: Ints) -> tuple[Ints, Array]:
    """Return one column's cells as text, in the two buffers of an Arrow string array.

    A null cell is empty, and a number such as 7.0 is spelled 7.
    """
    offsets = np.zeros(len(kind) + 1, np.int32)
    size = 0
    for row in range(len(kind)):
        size += (stop[row] - start[row]) * (kind[row] != NULL)
    text = np.empty(size, np.uint8)
    end = 0
    for row in range(len(kind)):
        first, last = signed(start[row]), signed(stop[row])
        if kind[row] == FRACTION:
            zeros = last
            while _byte(data, zeros - 1) == _ZERO:
                zeros -= 1
            if _byte(data, zeros - 1) == _POINT:
                last = zeros - 1
        if kind[row] == ESCAPED:
            end = _unescape(data, first, last, text, end)
        elif kind[row] != NULL:
            copy_bytes(data, first, text, end, last - first)
            end += last - first
        offsets[row + 1] = end
    return offsets, text
