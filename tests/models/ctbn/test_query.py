import json

import numpy as np
import pytest

from sojourn import DataError
from sojourn.core.observations import ARRIVE, HOLD, JUMP, POINT
from sojourn.models.ctbn.format import load_network, network_to_dict
from sojourn.models.ctbn.query import load_query

from support import shared

SWITCH = {
    "name": "A",
    "states": ["a", "b"],
    "initial": [1, 0],
    "rates": [{"Q": [[-1, 1], [2, -2]]}],
}


def point(time, state, kind="point"):
    return {"type": kind, "variable": "A", "time": time, "state": state}


def interval(start, end, state):
    return {"type": "interval", "variable": "A", "start": start, "end": end, "state": state}


def path(start, end, initial, *jumps):
    steps = [{"time": time, "state": state} for time, state in jumps]
    return {
        "type": "path",
        "variable": "A",
        "start": start,
        "end": end,
        "initial": initial,
        "transitions": steps,
    }


def rows(*evidence, variable=SWITCH):
    seen = load_query({"T": 5, "variables": [variable], "evidence": evidence}).evidence
    return list(zip(seen.time, seen.state, seen.kind, strict=True))


def test_evidence_that_overlaps_and_agrees_is_merged():
    merged = rows(interval(0, 2, "a"), path(1, 3, "a", (2, "b")), point(2.5, "b"), point(4, "a"))
    assert merged == [(0, 0, HOLD), (2, 1, JUMP), (3, 1, POINT), (4, 0, POINT)]
    assert rows(point(4, "b", "arrival")) == [(4, 1, ARRIVE), (4, 1, POINT)]
    assert rows() == []


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ([interval(0, 2, "a"), point(1, "b")], "items 1 and 2 disagree on A at time 1"),
        ([interval(0, 2, "a"), interval(2, 3, "b")], "belongs in a `path`"),
        ([interval(0, 3, "a"), path(1, 3, "a", (2, "b"))], "disagree on A at time 2"),
        ([point(6, "a")], "past T"),
        ([point(1, "c")], "'c', which is not known"),
        ([path(0, 3, "a", (1, "a"))], "the state that it is in"),
    ],
)
def test_bad_evidence_is_named(evidence, message):
    with pytest.raises(DataError, match=message):
        rows(*evidence)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": [1, 1]}, "sum to 1"),
        ({"parents": ["A"]}, "repeat a name"),
        ({"rates": []}, "needs 1 `rates`"),
        ({"rates": [{"Q": [[-1, 2], [2, -2]]}]}, "rows must sum to 0"),
        ({"states": None}, "variables.0.states"),
    ],
)
def test_a_bad_network_is_named(change, message):
    with pytest.raises(DataError, match=message):
        rows(variable=SWITCH | change)


def test_a_network_is_saved_as_it_was_read():
    content = json.loads(shared("../ctbn/loop4.json").read_text())
    saved = network_to_dict(load_network(content))
    for ours, theirs in zip(saved["variables"], content["variables"], strict=True):
        assert [it["given"] for it in ours["rates"]] == [it["given"] for it in theirs["rates"]]
        np.testing.assert_allclose(
            [it["Q"] for it in ours["rates"]], [it["Q"] for it in theirs["rates"]]
        )
