"""How a file is divided changes no row, and no content brings a traceback."""

import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sources.test_input_files import lines, plan, read, save

from sojourn.core.errors import SojournError
from sojourn.sources import columnar, read_split, rows, text


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
@pytest.mark.parametrize("group", [3, 100])
def test_columnar_files_come_in_bounded_chunks(tmp_path, monkeypatch, kind, group):
    for module, name in [(columnar, "SPLIT_ROWS"), (columnar, "CHUNK_ROWS"), (rows, "CHUNK_ROWS")]:
        monkeypatch.setattr(module, name, 7)
    labels = pa.array(["x", "y"] * 10).dictionary_encode()
    table, path = pa.table({"user": range(20), "time": range(20), "s": labels}), tmp_path / "log"
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=group)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=group)
    planned = plan(path, time_format="number")
    assert max(chunk.length for split in planned.splits for chunk in read_split(split)) <= 7
    assert sum(split.size for split in planned.splits) == path.stat().st_size
    assert planned.estimated_rows == 20
    expected = [(at + 1, str(at), at, "xy"[at % 2]) for at in range(20)]
    assert read(path, time_format="number", state="s") == (expected, [])


def shrink(patch, split, block):
    sizes = {"SPLIT_BYTES": split, "BLOCK_BYTES": block, "WINDOW_BYTES": 128, "HEAD_BYTES": 40}
    for name, size in sizes.items():
        patch.setattr(text, name, size)


@given(
    notes=st.lists(st.text('",\na1 ', max_size=8), min_size=1, max_size=40),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
    split=st.integers(1, 300),
    block=st.integers(1, 400),
)
def test_quoted_line_breaks_survive_any_split(tmp_path, notes, quoting, end, split, block):
    content = io.StringIO()
    records = [("note", "user", "time"), *((note, at, at) for at, note in enumerate(notes))]
    csv.writer(content, quoting=quoting, lineterminator=end).writerows(records)
    path = save(tmp_path / "log.csv", content.getvalue())
    expected = [(at + 2, str(at), at, note.strip() or None) for at, note in enumerate(notes)]
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, split, block)
        assert read(path, ["note"], time_format="number") == (expected, [])


LINES = ["", " ", "{", "null", "{}", '{"user":"07","time":"2"}', '{"user":7,"time":1.5}', "{}{}"]


@given(st.lists(st.sampled_from(LINES), max_size=30), st.integers(1, 200), st.integers(1, 200))
def test_json_lines_are_the_same_for_any_split(tmp_path, body, split, block):
    path = save(tmp_path / "log.jsonl", lines({"user": 1, "time": 1}) + "\n".join(body))
    expected = read(path, time_format="number")
    assert [event[0] for event in expected[0][1:]] == [
        at + 2 for at, line in enumerate(body) if "user" in line
    ]
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, split, block)
        assert read(path, time_format="number") == expected


STARTS = [b"", b"user,time\n", b'{"user":1,"time":2024}\n', b"PAR1", b"ARROW1", b"\x1f\x8b", b"BZh"]
PARTS = [
    *(b'",;\r\n{}[]:\0'[at : at + 1] for at in range(11)),
    *b'2024-03-01 1/2/2024 1e999 {"user": ,"time": "\\udc00" 1 true \xef\xbb\xbf'.split(),
]


@settings(max_examples=400)
@given(st.sampled_from(STARTS), st.lists(st.sampled_from(PARTS)) | st.lists(st.binary()))
def test_any_bytes_give_events_or_a_message(tmp_path, start, parts):
    path = save(tmp_path / "log", start + b"".join(parts))
    try:
        events, _ = read(path)
    except SojournError as error:
        message = str(error)
    else:
        assert all(user for _, user, _ in events)
        return
    assert str(path) in message
