"""However a query file was damaged, each verb gives a sound result or a clear error."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from mutations import mutated

import sojourn
from sojourn.models.ctbn import simulation

QUERY = {
    "format_version": 1,
    "name": "churn",
    "T": 4,
    "times": [1, 3],
    "variables": [
        {
            "name": "use",
            "states": ["high", "low"],
            "parents": [],
            "initial": [0.5, 0.5],
            "rates": [{"given": [], "Q": [[-1, 1], [2, -2]]}],
        },
        {
            "name": "plan",
            "states": ["free", "paid", "left"],
            "parents": ["use"],
            "initial": [1, 0, 0],
            "rates": [
                {"given": ["high"], "Q": [[-1, 1, 0], [0.5, -0.6, 0.1], [0, 0, 0]]},
                {"given": ["low"], "Q": [[-0.3, 0.1, 0.2], [1, -2, 1], [0, 0, 0]]},
            ],
        },
    ],
    "evidence": [
        {"type": "interval", "variable": "use", "start": 0, "end": 0.5, "state": "high"},
        {"type": "point", "variable": "use", "time": 2, "state": "low"},
        {"type": "arrival", "variable": "plan", "time": 3.5, "state": "left"},
        {"type": "path", "variable": "plan", "start": 1, "end": 2, "initial": "free"}
        | {"transitions": [{"time": 1.5, "state": "paid"}]},
    ],
}


def infer(file, method):
    answer = sojourn.ctbn.infer(file, method=method, chains=2, sweeps=20, paths=2)
    assert "NaN" not in json.dumps(answer, ensure_ascii=False).encode().decode()
    assert "Infinity" not in json.dumps(answer)
    for marginal in answer["marginals"]:
        np.testing.assert_allclose([sum(it) for it in marginal["p"].values()], 1, 1e-4)
    length = float(json.loads(file.read_bytes())["T"])
    for statistics in answer["statistics"].values():
        assert sum(sum(it["dwell"]) for it in statistics) == pytest.approx(length, 1e-4)


def simulate(file):
    rows = sojourn.ctbn.simulate(file, 3, 2)
    rows.validate(full=True)
    assert all(0 <= it <= 2 for it in rows["time"].unique().to_pylist())


def draw(file):
    assert ElementTree.fromstring(sojourn.ctbn.draw(file).encode()).findall(".//{*}text")


VERBS = {
    "exact": lambda file: infer(file, "exact"),
    "gibbs": lambda file: infer(file, "gibbs"),
    "simulate": simulate,
    "draw": draw,
}


@pytest.fixture(autouse=True)
def few_rows(monkeypatch):
    """Fast rates are refused only once they have filled the rows."""
    monkeypatch.setattr(simulation, "MAX_ROWS", 100_000)


def check(verb, file):
    try:
        VERBS[verb](file)
    except sojourn.SojournError as error:
        message = str(error)
    else:
        return
    assert str(file) in message or any(it in message for it in (" must ", " need", ". "))


@pytest.mark.parametrize("verb", VERBS)
def test_the_query_is_sound_as_it_stands(tmp_path, verb):
    (tmp_path / "query.json").write_text(json.dumps(QUERY))
    VERBS[verb](tmp_path / "query.json")


@pytest.mark.parametrize("verb", VERBS)
@settings(max_examples=200)
@given(text=mutated(QUERY))
def test_a_damaged_query_is_answered_soundly_or_refused(tmp_path, verb, text):
    (tmp_path / "query.json").write_bytes(text)
    check(verb, tmp_path / "query.json")
