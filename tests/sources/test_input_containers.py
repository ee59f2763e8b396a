"""Workbooks and archives give the events of the plain file."""

import gzip
import lzma
import zipfile
from datetime import date, datetime

import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from sojourn.core.errors import ConfigError, DataError, SojournError

from reading import CLEAN, FIRST, SECOND, read, save

ROWS = [["user", "time", "plan"], ["a", date(2024, 3, 1), "free"], ["b", date(2024, 3, 2), "payé"]]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return path


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def test_a_workbook_gives_the_events_of_its_csv(tmp_path):
    book = workbook(tmp_path / "log.xlsx", Notes=[["Read me"]], Empty=[], Data=ROWS)
    assert read(book, state="plan") == read(save(tmp_path / "log.csv", CLEAN), state="plan")


def test_rows_of_a_sheet_keep_their_numbers_and_ids_their_spelling(tmp_path):
    rows = [
        [],
        [None, "Orders, March"],
        [None, "User", "Time"],
        [None, 7, datetime(2024, 3, 1, 12)],
        [],
        [None, "007", "2024-03-02"],
        [None, 1234567890123456789, date(2024, 3, 2)],
        [None, 8, "soon"],
    ]
    events, rejects = read(workbook(tmp_path / "log.xlsx", Data=rows))
    assert events == [(4, "7", FIRST + 12 * 3600e6), (6, "007", SECOND)]
    assert [it[:2] for it in rejects] == [(7, "rounded user id"), (8, "unreadable time")]


def test_several_sheets_with_the_columns_must_be_chosen_from(tmp_path):
    book = workbook(tmp_path / "log.xlsx", A=ROWS[:2], B=ROWS[::2])
    with pytest.raises(ConfigError, match=r"'A', 'B' all hold.*Set sheet"):
        read(book)
    with pytest.raises(ConfigError, match="no sheet 'C'"):
        read(book, sheet="C")
    assert [it[1] for it in read(book, sheet="B")[0]] == ["b"]
    assert [it[1] for it in read(book, sheet=["A", "B"])[0]] == ["a", "b"]


def test_dates_that_a_spreadsheet_half_converted_are_refused(tmp_path):
    rows = [["user", "time"], ["a", date(2024, 8, 3)], ["b", "21/03/2024"], ["c", "22/03/2024"]]
    with pytest.raises(DataError, match="swapped the days and months"):
        read(workbook(tmp_path / "log.xlsx", Data=rows))


def test_day_numbers_are_read_once_declared(tmp_path):
    path = save(tmp_path / "log.csv", "user;time\na;45352\nb;45352,75\n")
    with pytest.raises(ConfigError, match='"spreadsheet"'):
        read(path)
    events, _ = read(path, time_format="spreadsheet")
    assert [it[2] for it in events] == [FIRST, FIRST + 18 * 3600e6]


def test_an_archive_is_read_like_a_folder(tmp_path):
    members = {
        "export/1.csv": "user,time\na,2024-03-01\n",
        "export/1 copy.csv": "user,time\na,2024-03-01\n",
        "export/2.json.gz": gzip.compress(b'{"user": "b", "time": "2024-03-02"}\n'),
        "export/README.md": "What this is",
        "__MACOSX/._1.csv": b"\0\5",
    }
    events, rejects = read(archive(tmp_path / "log.zip", members))
    assert ([it[1:] for it in events], rejects) == ([("a", FIRST), ("b", SECOND)], [])
    with pytest.raises(ConfigError, match=r"log\.zip: 'other\.csv'"):
        read(archive(tmp_path / "log.zip", {"other.csv": "a,b\n1,2\n"}))


def test_xz_is_read(tmp_path):
    packed = save(tmp_path / "log.csv.xz", lzma.compress(CLEAN.encode()))
    assert read(packed) == read(save(tmp_path / "log.csv", CLEAN))


@settings(max_examples=150)
@given(kind=st.sampled_from(["xlsx", "zip", "xz"]), data=st.data())
def test_a_damaged_container_gives_events_or_a_message(tmp_path, kind, data):
    path = tmp_path / "log"
    if kind == "xlsx":
        workbook(path, Data=ROWS)
    elif kind == "zip":
        archive(path, {"log.csv": CLEAN})
    else:
        save(path, lzma.compress(CLEAN.encode()))
    content = bytearray(path.read_bytes())
    content[int(data.draw(st.floats(0, 0.999)) * len(content))] = data.draw(st.integers(0, 255))
    try:
        events, rejects = read(save(path, bytes(content)))
    except SojournError as error:
        events, rejects = [str(path) in str(error)], []
    assert all(events + rejects)
