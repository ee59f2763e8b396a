"""Files as users save them give the same events as clean ones, or a message with the cure."""

import csv
import gzip
import json
import subprocess
import sys
from datetime import datetime
from urllib.parse import quote

import pyarrow as pa
import pytest

from sojourn.core.errors import ConfigError, DataError, SojournError

from reading import CLEAN, FIRST, SECOND, plan, read, save
from support import shared


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.replace(",", separator) for separator in (",", ";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,\n", "\n  \n")),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        "sep=,\nUsers by time\n\n" + CLEAN,
        CLEAN.replace("user,time", '" User ",TIME'),
        CLEAN.replace("plan", "plan,"),
        CLEAN.replace("free", "free,").replace("payé", "payé,"),
        'junk,plan,time,user\n"x\n""y""",free,2024-03-01,a\n5" pipe,payé,2024-03-02,b\n',
        gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
        *(pa.compress(CLEAN.encode(), codec, asbytes=True) for codec in ("zstd", "lz4")),
        '\ufeff{"User":"a","time":"2024-03-01","plan":"free","junk":1}\r\n\r\n'
        '{"plan":"pay\\u00e9","User":"b","time":1709337600,"junk":[]}',
        {"user": ["a", "b"], "time": ["1 Mar 2024", "2 Mar 2024"], "plan": [" free", "payé"]},
    ],
)
def test_ways_of_saving_give_the_same_events(tmp_path, content):
    events, rejects = read(save(tmp_path / "log", content), state="plan")
    assert [event[1:] for event in events] == [("a", FIRST, "free"), ("b", SECOND, "payé")]
    assert not rejects


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_the_encoding_is_declared_and_never_guessed(tmp_path, encoding):
    path = save(tmp_path / "log.csv", ("Été\n" + CLEAN).encode(encoding))
    assert read(path, state="plan", encoding=encoding)[0][1] == (4, "b", SECOND, "payé")
    with pytest.raises(DataError, match=r"log\.csv.*Set encoding"):
        read(path)


def test_bad_rows_are_rejected_under_their_spreadsheet_numbers(tmp_path):
    content = (
        'Title\nuser,time,other\n007,2024-03-01,"31\nFeb"\n\n,2024-03-01,\n7,,\n7,soon,\n'
        "7,2999-01-01,\n7,2024-03-01\n,,x\n1.23457E+18,2024-03-01,\nNA,2024-03-02,\n"
    )
    assert read(save(tmp_path / "log.csv", content)) == (
        [(3, "007", FIRST), (12, "NA", SECOND)],
        [
            (5, "no user", ""),
            (6, "no time", ""),
            (7, "unreadable time", "soon"),
            (8, "implausible time", "2999-01-01"),
            (9, "wrong number of fields", "7,2024-03-01"),
            (10, "no user", ""),
            (11, "rounded user id", "1.23457E+18"),
        ],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("usr,time\n", r"\[input\].user names 'user'.*'usr', 'time'.*Did you mean 'usr'"),
        ("User,USER,time\n", "fits the columns 'User' and 'USER'"),
        ({"id": [1], "time": [1]}, "no such column"),
        ({"user": [[1]], "time": [2024]}, "single values"),
        (lines({"id": 1, "time": 1}), "no such column"),
        ('[{"user": 1, "time": 2024}, {"user": 2}]', "one whole object on each line"),
        ('user,time,x\na,2024,"open\nb,2024,\nc,2024,"x"\n', "quote opens in the line 'a,2024"),
        ('user,time,x\na,2024,"open\nb,2024,\n', "quote opens"),
        ("user,time\na,12\nb,1995\nc,45352\n", 'Set time_format to "number"'),
        (b"PK\x03\x04", "Export it again"),
        (b"PAR1 and no more", "Cannot read"),
        (gzip.compress(CLEAN.encode())[:-12], "Cannot read"),
        ("", "no files"),
    ],
)
def test_what_cannot_be_read_is_named_with_its_cause(tmp_path, content, message):
    path = save(tmp_path / "log", content)
    with pytest.raises(SojournError, match=message) as caught:
        read(path)
    assert str(path) in str(caught.value)


def test_hive_partitions_are_read_in_place(tmp_path):
    save(tmp_path / "time=2024-03-01/plan=a%20b/0.parquet", {"user": [7]})
    save(tmp_path / "time=2024-03-02/plan=a%20b/0.parquet", {"user": [7]})
    save(tmp_path / "time=2024-03-02/plan=a%20b/1.parquet", {"user": ["007"]})
    save(tmp_path / "time=2024-03-02/plan=a%20b/2.parquet", {"other": []})
    save(tmp_path / "time=2024-03-02/plan=__HIVE_DEFAULT_PARTITION__/0.parquet", {"user": [8.0]})
    for name in ("_SUCCESS", "_temporary/0.parquet", ".0.crc", "README.md"):
        save(tmp_path / name, "junk")
    assert read(tmp_path, ["plan"])[0] == [
        (1, "7", FIRST, "a b"),
        (1, "8", SECOND, None),
        (1, "7", SECOND, "a b"),
        (1, "007", SECOND, "a b"),
    ]
    assert plan(tmp_path).skipped == {str(tmp_path / "README.md"): "not data"}


def test_a_table_format_with_deleted_rows_is_refused(tmp_path):
    save(tmp_path / "_delta_log/0.json", "{}")
    with pytest.raises(ConfigError, match="Delta"):
        plan(tmp_path)


def test_only_a_whole_copy_is_a_duplicate(tmp_path):
    long = CLEAN + "c,2024-03-01,free\n" * 5000
    for name, end in {"a": "d", "day=2/b": "d", "c": "e"}.items():
        save(tmp_path / name, f"{long}{end},2024-03-01,free\n")
    planned = plan(tmp_path)
    assert planned.duplicates == {str(tmp_path / "day=2/b"): str(tmp_path / "a")}
    assert [file.path for file in planned.files] == [str(tmp_path / name) for name in "ac"]
    assert [split.file for split in planned.splits] == [file.path for file in planned.files]


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize(
    ("pattern", "users"),
    [("", "1234"), ("*.csv", "14"), ("**/*.csv", "124"), ("x*", "23"), ("z[1].csv", "4")],
)
def test_folders_globs_and_uris(tmp_path, scheme, pattern, users):
    for user, name in enumerate(["_0.csv", "a.csv", "x 1%/b.csv", "x 1%/y/c.txt", "z[1].csv"]):
        save(tmp_path / name, f"user,time\n{user},2024-03-01\n")
    events, _ = read(f"{scheme}{tmp_path}/{quote(pattern, '*/') if scheme else pattern}")
    assert "".join(event[1] for event in events) == users


def test_json_keeps_ids_as_given_and_rejects_broken_lines(tmp_path):
    ids = [7, "007", 2**63 - 1, 2**64, 8.0, None]
    content = lines(*({"user": user, "time": "2024-03-01"} for user in ids)) + '\n{"user":\nnull\n'
    events, rejects = read(save(tmp_path / "log.jsonl", content))
    assert [event[1] for event in events] == ["7", "007", str(2**63 - 1), str(2**64), "8"]
    assert [fault[:2] for fault in rejects] == [
        (6, "no user"),
        (8, "malformed JSON"),
        (9, "malformed JSON"),
    ]


@pytest.mark.parametrize("late", ["007", 1.5, True])
def test_a_json_key_may_change_its_type_far_down(tmp_path, late):
    records = [{"user": user, "time": 2024} for user in [*range(1000), late]]
    events, _ = read(save(tmp_path / "log.jsonl", lines(*records)))
    assert [event[1] for event in events] == [*map(str, range(1000)), json.dumps(late).strip('"')]


def test_nested_fields_and_keys_that_first_appear_far_down(tmp_path):
    records = [{"p": {"id": user, "time": 1709251200}} for user in range(3000)]
    path = save(tmp_path / "log.jsonl", lines(*records, {**records[0], "age": 30}))
    events, _ = read(path, ["age"], user="p.id", time="p.time")
    assert events[-2:] == [(3000, "2999", FIRST, None), (3001, "0", FIRST, 30.0)]
    path = save(tmp_path / "log.parquet", {"p": [records[1]["p"], None]})
    assert read(path, user="p.id", time="p.time") == ([(1, "1", FIRST)], [(2, "no user", "")])


def test_one_order_of_day_and_month_holds_for_all_files(tmp_path):
    save(tmp_path / "a.csv", "user,time\n" + "a,01/03/2024\n" * 9000)
    with pytest.raises(ConfigError, match="time_format"):
        plan(tmp_path)
    save(tmp_path / "b.csv", "user,time\n" + "b,01/03/2024\n" * 9000 + "b,21/05/2024\n")
    assert read(tmp_path)[0][0] == (2, "a", FIRST)


def test_a_file_that_changes_its_order_far_down_is_refused(tmp_path):
    days = [f"a,{day}/{month}/2024\n" for day in range(13, 29) for month in range(1, 13)]
    path = save(tmp_path / "a.csv", "".join(["user,time\n", *days, "a,3/14/2024\n"]))
    assert read(path)[1] == [(194, "unreadable time", "3/14/2024")]
    save(path, path.read_text() + "".join(f"a,4/{day}/2024\n" for day in range(1, 29)))
    with pytest.raises(DataError, match="other times are written day first"):
        read(path)


def test_a_point_among_semicolons_may_mark_thousands(tmp_path):
    path = save(tmp_path / "a.csv", "user;time\na;999\na;1.234\n")
    with pytest.raises(ConfigError, match="thousands"):
        plan(path, time_format="number")


def test_reading_imports_neither_pandas_nor_datasets(tmp_path):
    save(tmp_path / "a.csv", CLEAN + ",,x\nc,1 March 2024,free\nc\n")
    save(tmp_path / "b.jsonl", lines({"user": 1, "time": 1709251200, "plan": 2}) + "{")
    save(tmp_path / "c", {"user": [1.0], "time": [datetime(2024, 3, 1)], "plan": ["free"]})
    script = (
        "import sys; from sojourn.core.sections import Input\n"
        "from sojourn.sources import *\n"
        "source = Input(path=sys.argv[1], user='user', time='time', state='plan', timezone='CET')\n"
        "splits = plan_input(source, ['plan']).splits\n"
        "print(sum(len(chunk.time) for split in splits for chunk in read_split(split)),"
        "{'pandas', 'pyarrow.dataset'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).split() == [
        b"5",
        b"set()",
    ]


@pytest.mark.parametrize(
    ("name", "user", "time", "kept", "users", "rejected"),
    [
        ("cdnow.csv", "customer_id", "date", 69_659, 23_570, 0),
        ("online_retail.csv.gz", "CustomerID", "InvoiceDate", 406_829, 4_372, 135_080),
        ("donations.csv", "donor_id", "year", 48_979, 11_104, 0),
        ("mvad.csv", "id", "month", 712 * 72, 712, 0),
    ],
)
def test_real_logs_have_their_published_sizes(name, user, time, kept, users, rejected):
    events, rejects = read(shared(name), user=user, time=time)
    assert (len(events), len({event[1] for event in events}), len(rejects)) == (
        kept,
        users,
        rejected,
    )


def test_real_offsets_agree_with_the_standard_library():
    path = shared("rails_commits.csv.gz")
    events, rejects = read(path, user="author", time="timestamp")
    with gzip.open(path, "rt") as file:
        stamps = [
            row["timestamp"] for row in csv.DictReader(file) if "+518" not in row["timestamp"]
        ]
    assert [event[2] for event in events] == [
        datetime.fromisoformat(stamp).timestamp() * 1e6 for stamp in stamps
    ]
    assert [fault[1] for fault in rejects] == ["unreadable time"]
