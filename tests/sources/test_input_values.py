"""Ids, labels, features and times, in every type and spelling."""

import tempfile
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sojourn.core.errors import ConfigError
from sojourn.core.sections import Input
from sojourn.sources import plan_input, read_split
from sojourn.sources.memory import store_events

NEW_YORK = "America/New_York"


def clean(features=(), options=None, **columns):
    length = len(next(iter(columns.values())))
    table = pa.table({"user": ["a"] * length, "time": [date(2024, 3, 1)] * length} | columns)
    with tempfile.TemporaryDirectory() as folder:
        source = Input(user="user", time="time", **options or {})
        [split] = plan_input(store_events(table, source, f"{folder}/a.arrow"), features).splits
        [events] = read_split(split)
    return events


def times(column, **options):
    """Each row's time, or the reason why it has none."""
    events = clean(options=options, time=column)
    found = dict(zip(events.row.tolist(), events.time.tolist(), strict=True))
    found |= {fault["row"]: fault["reason"] for fault in events.rejects.to_pylist()}
    return [found[row] for row in range(events.length)]


def instant(moment):
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return float(since // timedelta(microseconds=1))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["007", " 7\xa0", "NA", "9" * 19, " ", None], ["007", "7", "NA", "9" * 19]),
        (pa.array([7, None], pa.int8()), [7]),
        ([7.0, float("nan"), None, 2.0**60], ["7"]),
        ([7.0, float("nan")], [7]),
        ([7.0, 7.5], ["7", "7.5"]),
        (pa.array([7.0, 2.0**25], pa.float32()), ["7"]),
        (pa.array([7, 2**64 - 1], pa.uint64()), ["7", str(2**64 - 1)]),
        ([Decimal("70.00")], [70]),
        ([Decimal("70.00"), Decimal(10**30)], ["70", str(10**30)]),
        (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), [str(uuid.UUID(int=1))]),
        (pa.array([7, None]).dictionary_encode(), [7]),
        (pa.array(["x", "", "y"], pa.string_view()).dictionary_encode(), ["x", "y"]),
        (pa.chunked_array([["w", "x"], ["y"]], pa.large_string())[1:], ["x", "y"]),
        (pa.array(["w", None, "x"])[1:], ["x"]),
        ([None], []),
    ],
)
def test_ids_keep_their_identity(column, expected):
    events = clean(user=column)
    assert events.user.to_pylist() == expected
    assert events.user.type in (pa.int64(), pa.string())
    assert len(events.rejects) == len(column) - len(expected)


def test_labels_are_trimmed_and_hold_only_what_kept_rows_use():
    plan = pa.DictionaryArray.from_arrays([1, 2, 3, None, 4], ["unused", "a", " a", "", "lost"])
    events = clean(options={"state": "plan"}, plan=plan, user=[1, 2, 3, 4, None])
    assert (events.label.to_pylist(), events.label.dictionary.to_pylist()) == (["a", "a"], ["a"])
    assert events.rejects["reason"].to_pylist() == ["no state", "no state", "no user"]


@pytest.mark.parametrize("plan", [[1, 2], [1.0, 2.0], ["1", "2"], [Decimal("1.0"), Decimal(2)]])
def test_a_numbered_state_has_one_name_in_every_type(plan):
    assert clean(options={"state": "plan"}, plan=plan).label.to_pylist() == ["1", "2"]


def test_features_are_numbers_only_if_typed_so():
    events = clean(["age", "Zip"], age=[3, float("nan")], zip=["007", " "])
    assert events.features["age"].to_pylist() == [3.0, None]
    assert events.features["Zip"].to_pylist() == ["007", None]


ZONED = [
    "2024-03-21T18:30:00Z",
    "2024-03-21 18:30:00 UTC",
    "2024-03-21 10:30:00-08",
    "2024-03-21 10:30:00.000 -0800",
    "2024-03-22T00:00+05:30",
    "2024-03-21T18:30:00.000000999Z",
    "2024-03-21T19:30:00+01:00[Europe/Paris]",
    "Thu, 21 Mar 2024 18:30:00 GMT",
    "Thu Mar 21 18:30:00 +0000 2024",
    "20240321T183000Z",
    *("1711045800" + zeros for zeros in ("", ".0", "000", "000000", "000000001")),
]
LOCAL = [
    "2024-03-21 14:30",
    " 2024-03-21T14:30:00.000000 ",
    "2024/3/21 14:30:00,0",
    "21.03.2024 14:30",
    "3/21/2024 2:30:00 PM",
    "3/21/24, 2:30\u202fpm",
    "21-MAR-24 14.30.00",
    "March 21st, 2024 at 2:30 p.m.",
    "20240321143000",
]


@pytest.mark.parametrize("spelling", ZONED + LOCAL)
def test_spellings_of_one_instant(spelling):
    column = [spelling, None, "soon", spelling]
    expected = instant("2024-03-21 18:30")
    assert times(column, timezone=NEW_YORK) == [expected, "no time", "unreadable time", expected]


def test_spellings_may_be_mixed():
    column = ZONED + LOCAL[:4]
    assert set(times(column, timezone=NEW_YORK)) == {instant("2024-03-21 18:30")}


@pytest.mark.parametrize(
    "column",
    [
        [date(2024, 1, 1)],
        pa.array([date(2024, 1, 1)], pa.date64()),
        pa.array([date(2024, 1, 1)]).dictionary_encode(),
        *(pa.array([datetime(2024, 1, 1)], pa.timestamp(unit)) for unit in ("s", "ms", "ns")),
        pa.array([datetime(2024, 1, 1, 5, tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo")),
        *([value] for value in (2024, 2024.0, "2024", 20240101, "20240101", "2024-01", "Jan 2024")),
        *([1704085200 * scale] for scale in (1, 1.0, 10**3, 10**6, 10**9)),
    ],
)
def test_types_of_one_local_midnight(column):
    assert times(column, timezone=NEW_YORK) == [instant("2024-01-01 05:00")]


@pytest.mark.parametrize(
    "stray",
    [
        *("2023-02-29", "2024-04-31 10:00", "2024-03-01 25:00", "2024-03-01T10:00+518:00"),
        *("2024-03-01 10:00 EST", "2024-03-01 13:00 PM", "31 Feb 2024", "20240231", "2024", "0"),
        *("nan", "inf", "08/03/2014"),
    ],
)
def test_a_stray_time_rejects_only_its_row(stray):
    good = instant("2024-02-29")
    assert times(["2024-02-29"] * 200 + [stray]) == [good] * 200 + ["unreadable time"]


def test_placeholder_dates_are_implausible():
    assert times(["21/03/2024", "01/01/0001", "31/12/9999"])[1:] == ["implausible time"] * 2
    assert times([date.min, date.max], timezone=NEW_YORK) == ["implausible time"] * 2


def test_nanoseconds_never_round_into_the_next_day():
    last = 1709251200 * 10**9 - 1
    for column in ([last], [str(last)], pa.array([last], pa.timestamp("ns"))):
        assert times(column) == [instant("2024-02-29 23:59:59.999999")]


def test_clock_changes_follow_the_offset_before_them():
    column = ["2024-03-10 02:30", "2024-03-10 03:30", "2024-11-03 01:30", "2050-07-01"]
    utc = ["2024-03-10 07:30", "2024-03-10 07:30", "2024-11-03 05:30", "2050-07-01 04:00"]
    assert times(column, timezone=NEW_YORK) == list(map(instant, utc))


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)), min_size=1, max_size=5),
    st.sampled_from([NEW_YORK, "Australia/Lord_Howe", "America/Sao_Paulo", "UTC"]),
    st.sampled_from([None, "%d/%m/%Y %I:%M:%S.%f %p", "%Y%j %T,%f", "%A %d %B %Y (%H%M%S%f)"]),
)
def test_times_agree_with_the_standard_library(moments, zone, pattern):
    column = [moment.strftime(pattern) if pattern else str(moment) for moment in moments]
    expected = [instant(moment.replace(tzinfo=ZoneInfo(zone), fold=0)) for moment in moments]
    assert times(column, timezone=zone, time_format=pattern) == expected


def test_a_pattern_is_strict():
    column = ["29/02/2024", "31/02/2024", "2024-02-29"]
    assert times(column, time_format="%d/%m/%Y") == [
        instant("2024-02-29"),
        *["unreadable time"] * 2,
    ]
    assert times([202403], time_format="%Y%m") == [instant("2024-03-01")]
    zulu = times(["2024-03-01 02Z"], time_format="%F %HZ", timezone=NEW_YORK)
    assert zulu == [instant("2024-03-01 02:00")]


@pytest.mark.parametrize("pattern", ["epoch", "DD/MM/YYYY", "%Y %Q", "%d/%m", "%Y %m %m"])
def test_a_pattern_that_cannot_work_is_refused(pattern):
    with pytest.raises(ConfigError, match="time_format"):
        times(["2024"], time_format=pattern)


def test_other_dates_settle_the_order():
    assert times(["08/03/2014", "21/05/2014"])[0] == instant("2014-03-08")
    assert times(["08/03/2014", "05/21/2014"])[0] == instant("2014-08-03")
    assert times(["01/01/2014"]) == [instant("2014-01-01")]


@pytest.mark.parametrize(
    "column", [["08/03/2014", "09/04/2014"], ["21/05/2014", "05/21/2014"], ["21/05/14"]]
)
def test_an_order_in_doubt_asks_for_the_format(column):
    with pytest.raises(ConfigError, match="time_format"):
        times(column)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["1.234", "-2e1", "inf", ""], [1.234, -20, "unreadable time", "no time"]),
        (["1,5", "1,234", "1.234"], [1.5, 1.234, 1234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        ([1.5, float("nan")], [1.5, "no time"]),
    ],
)
def test_a_numeric_axis_has_one_decimal_mark(column, expected):
    assert times(column, time_format="number") == expected


@pytest.mark.parametrize("column", [["1,234", "5"], [date(2024, 3, 1)]])
def test_a_numeric_axis_in_doubt_is_refused(column):
    with pytest.raises(ConfigError, match="time"):
        times(column, time_format="number")


def test_the_marks_that_exporters_leave_on_ids_are_not_users():
    assert clean(user=["7.0", None, "120.0"]).user.to_pylist() == ["7", "120"]
    assert clean(user=["7.0", "7", "7.10"]).user.to_pylist() == ["7.0", "7", "7.10"]
    events = clean(user=["NULL", "NA", r"\N", "null"])
    assert (events.user.to_pylist(), len(events.rejects)) == (["NA"], 3)
