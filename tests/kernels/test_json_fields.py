"""The scanner of JSON Lines against the standard library."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from sojourn.sources.json_lines import JsonLinesReader

FOUND = {"a": ("a",), "é": ("é",), "p.a": ("p", "a")}
ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=20)
VALUES = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("apé"), inner, max_size=3)
    ),
)
RECORDS = st.dictionaries(st.sampled_from(["a", "p", "é", "ab", ""]), VALUES)


def scan(line):
    return JsonLinesReader(None, FOUND, "a").rows(
        line.encode() + b'\n{"a": "", "\\u00e9": "", "p": {"a": ""}}'
    )


@settings(max_examples=300)
@given(RECORDS, st.booleans(), st.sampled_from([(",", ":"), (" , ", "\t: ")]))
def test_fields_are_those_that_json_loads_finds(record, ascii_only, separators):
    rows = scan(json.dumps(record, ensure_ascii=ascii_only, separators=separators))
    for name, address in FOUND.items():
        value = record
        for key in address:
            value = value.get(key) if isinstance(value, dict) else None
        spelled = value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
        if isinstance(value, dict | list) or (spelled != value and spelled[-1] in "lNy"):
            spelled = None
        assert rows.columns[name].to_pylist() == [spelled, ""]


@settings(max_examples=1_500)
@given(RECORDS, st.floats(0, 1), st.integers(0, 2), st.text('{}[]",:\\u0e.-+1t ', max_size=2))
def test_a_damaged_line_is_rejected_exactly_if_json_loads_refuses_it(record, where, cut, added):
    line = json.dumps(record)
    at = 1 + int(where * (len(line) - 2))
    line = line[:at] + added + line[at:-1][cut:] + "}"
    try:
        sound = isinstance(json.loads(line), dict)
    except ValueError:
        sound = False
    assert scan(line).row.tolist() == [0, 1][not sound :]


def test_an_array_with_an_object_on_each_line_is_read_and_depth_is_bounded():
    rows = scan('[\n{"a": "x"},\n{"a": ' + "[" * 9_000 + "]" * 9_000 + '},\n{"a": "\\udc00y"}]')
    assert rows.columns["a"].to_pylist() == ["x", "?y", ""]
    assert rows.rejects[0]["row"].to_pylist() == [2]
