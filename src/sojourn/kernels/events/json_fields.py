"""Checking lines of JSON, and picking some fields out of them.

The text must end with a line break and then a word of padding.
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

_DEEPEST = 512
_BREAK, _QUOTE, _COMMA, _COLON, _SLASH, _OPEN, _LIST, _MINUS, _PLUS, _POINT = b'\n",:\\{[-+.'
_TRUE, _FALSE, _NONE, _NAN, _INFINITY, _MARK = (
    int.from_bytes(it, "little")
    for it in (b"true", b"false", b"null", b"NaN", b"Infinity", b"\xef\xbb\xbf")
)


class KeyTree(NamedTuple):
    """A tree of the wanted keys. Node 0 is a line's object, and each other node a key."""

    parent: Ints
    column: Ints
    """-1 for a key that only holds others."""
    offsets: Ints
    names: Array


class Cells(NamedTuple):
    """(columns, objects) each."""

    start: Ints
    stop: Ints
    kind: Ints


@kernel
def scan_lines(data: Array, keys: KeyTree, cells: Cells, lines: Ints, starts: Ints) -> None:
    """Fills `cells`, and for each line its kind and where it starts."""
    closers, nodes = np.empty(_DEEPEST, np.uint8), np.empty(_DEEPEST, np.int64)
    scratch = np.empty(6 * len(keys.names) + WORD, np.uint8)
    at = row = 0
    for line in range(len(lines)):
        starts[line] = at
        at += 3 * (load_word(data, at) & low_bytes(3) == _MARK)
        # An array with one object on each line is read too.
        at = _skip_space(data, at)
        at = _skip_space(data, at + (_byte(data, at) == _LIST))
        lines[line] = BLANK
        if _byte(data, at) == _OPEN:
            for column in range(len(cells.kind)):
                cells.kind[column, row] = NULL
            end = _scan_object(data, at, keys, cells, row, (closers, nodes, scratch))
            lines[line], at = (OBJECT, _skip_space(data, end)) if end else (MALFORMED, at)
        if _byte(data, at) == _COMMA or _byte(data, at) == _LIST + 2:
            at = _skip_space(data, at + 1)
        while _byte(data, at) != _BREAK:
            lines[line], at = MALFORMED, at + 1
        row += lines[line] == OBJECT
        at += 1


@inline_kernel
def _scan_object(
    data: Array, at: int, keys: KeyTree, cells: Cells, row: int, room: tuple[Array, Ints, Array]
) -> int:
    """Where it ends, or 0 if it is malformed. A bracket's closer is two bytes on from it."""
    closers, nodes, scratch = room
    depth, node = -1, 0
    while True:
        byte, start, kind = _byte(data, at), at, NULL
        opened = byte in (_OPEN, _LIST)
        if opened:
            at += 1
        elif byte == _QUOTE:
            at, kind = _scan_text(data, at + 1)
            start += 1
        else:
            at, kind = _scan_literal(data, at)
        if not at or (opened and depth + 1 == _DEEPEST):
            return 0
        if node > 0 and keys.column[np.uint64(node)] >= 0:
            place = np.uint64(keys.column[np.uint64(node)]), np.uint64(row)
            cells.start[place], cells.stop[place], cells.kind[place] = start, at, kind
        at = _skip_space(data, at + (byte == _QUOTE))
        if opened:
            depth += 1
            closers[np.uint64(depth)], nodes[np.uint64(depth)] = byte + 2, node
        while _byte(data, at) == closers[np.uint64(depth)]:
            if not depth:
                return at + 1
            at, depth, opened = _skip_space(data, at + 1), depth - 1, False
        if not opened:
            if _byte(data, at) != _COMMA:
                return 0
            at = _skip_space(data, at + 1)
        node = -1
        if closers[np.uint64(depth)] == _OPEN + 2:
            if _byte(data, at) != _QUOTE:
                return 0
            end, kind = _scan_text(data, at + 1)
            if not end:
                return 0
            above, size = nodes[np.uint64(depth)], end - at - 1
            if kind == TEXT:
                node = _find_key(keys, above, data, at + 1, size)
            elif size + WORD <= len(scratch):
                node = _find_key(keys, above, scratch, 0, _unescape(data, at + 1, end, scratch, 0))
            at = _skip_space(data, end + 1)
            if _byte(data, at) != _COLON:
                return 0
            at = _skip_space(data, at + 1)


@inline_kernel
def _byte(data: Array, at: int) -> int:
    return signed(data[np.uint64(at)])


@inline_kernel
def _skip_space(data: Array, at: int) -> int:
    while _byte(data, at) <= 32 and _byte(data, at) in (32, 9, 13):
        at += 1
    return at


@inline_kernel
def _find_key(keys: KeyTree, above: int, data: Array, at: int, size: int) -> int:
    for node in range(np.uint64(1), np.uint64(len(keys.parent) * (above >= 0))):
        first = keys.offsets[node]
        alike = keys.offsets[node + np.uint64(1)] - first == size and keys.parent[node] == above
        if alike and same_bytes(data, at, keys.names, first, size):
            return signed(node)
    return -1


@inline_kernel
def _scan_text(data: Array, at: int) -> tuple[int, int]:
    """Where its closing quote is, or 0."""
    kind = TEXT
    while True:
        word = load_word(data, at)
        stops = bytes_equal_to(word, _QUOTE) | bytes_equal_to(word, _SLASH)
        stops |= bytes_equal_to(word, _BREAK)
        if not stops:
            at += WORD
            continue
        at += first_byte(stops)
        if _byte(data, at) != _SLASH:
            return at * (_byte(data, at) == _QUOTE), kind
        if _escaped(data, at) < 0:
            return 0, kind
        at, kind = at + 2, ESCAPED


@inline_kernel
def _scan_literal(data: Array, at: int) -> tuple[int, int]:
    """Where it ends, or 0. Python writes NaN and Infinity, which are read as null."""
    digits = at + (_byte(data, at) == _MINUS)
    end, kind = _skip_digits(data, digits), INTEGER
    if not end:
        word = load_word(data, at)
        if word & low_bytes(4) == _TRUE or word & low_bytes(5) == _FALSE:
            return at + 4 + (word & low_bytes(5) == _FALSE), TEXT
        if word & low_bytes(4) == _NONE or word & low_bytes(3) == _NAN:
            return at + 3 + (word & low_bytes(4) == _NONE), NULL
        return (digits + WORD) * (load_word(data, digits) == np.uint64(_INFINITY)), NULL
    if _byte(data, digits) == 48 and end > digits + 1:
        return 0, kind
    if _byte(data, end) == _POINT:
        end, kind = _skip_digits(data, end + 1), FRACTION
    if end and _byte(data, end) | 32 == 101:
        signed = _byte(data, end + 1) in (_PLUS, _MINUS)
        end, kind = _skip_digits(data, end + 1 + signed), FRACTION
    return end, kind


@inline_kernel
def _skip_digits(data: Array, at: int) -> int:
    """0 if there is none."""
    end = at
    while 48 <= _byte(data, end) <= 57:
        end += 1
    return end * (end > at)


@inline_kernel
def _escaped(data: Array, at: int) -> int:
    """What the escape at a backslash stands for, or -1."""
    letter, code = _byte(data, at + 1), 0
    if letter != 117:
        for name, meaning in (34, 34), (92, 92), (47, 47), (98, 8), (102, 12), (110, 10), (114, 13):
            if letter == name:
                return meaning
        return 9 if letter == 116 else -1
    for place in range(at + 2, at + 6):
        digit, lower = _byte(data, place) - 48, (_byte(data, place) | 32) - 87
        if not (0 <= digit <= 9 or 10 <= lower <= 15):
            return -1
        code = 16 * code + (digit if digit <= 9 else lower)
    return code


@kernel
def _unescape(data: Array, at: int, stop: int, out: Array, end: int) -> int:
    """Append the text as UTF-8, and return the new end. Half of a surrogate pair becomes "?"."""
    while at < stop:
        if data[at] != _SLASH:
            out[end] = data[at]
            at, end = at + 1, end + 1
            continue
        code = _escaped(data, at)
        at += 6 if data[at + 1] == 117 else 2
        if code >> 10 == 0x36 and data[at] == _SLASH and _escaped(data, at) >> 10 == 0x37:
            code, at = 0x10000 + ((code & 1023) << 10) + (_escaped(data, at) & 1023), at + 6
        code = 63 if code >> 11 == 0x1B else code
        more = (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF)
        out[end] = (code >> 6 * more) | ((0xFF80 >> more) & 0xFF) * (more > 0)
        for place in range(1, more + 1):
            out[end + place] = 0x80 | ((code >> 6 * (more - place)) & 63)
        end += more + 1
    return end


@kernel
def spell_cells(data: Array, start: Ints, stop: Ints, kind: Ints) -> tuple[Ints, Array]:
    """The buffers of an Arrow string array. A number such as 7.0 is spelled 7."""
    offsets, size = np.zeros(len(kind) + 1, np.int32), 0
    for row in range(len(kind)):
        size += (stop[row] - start[row]) * (kind[row] != NULL)
    text, end = np.empty(size, np.uint8), 0
    for row in range(len(kind)):
        first, last = signed(start[row]), signed(stop[row])
        if kind[row] == FRACTION:
            zeros = last
            while _byte(data, zeros - 1) == 48:
                zeros -= 1
            last = zeros - 1 if _byte(data, zeros - 1) == _POINT else last
        if kind[row] == ESCAPED:
            end = _unescape(data, first, last, text, end)
        elif kind[row] != NULL:
            copy_bytes(data, first, text, end, last - first)
            end += last - first
        offsets[row + 1] = end
    return offsets, text
