"""`sojourn ctbn`, and the Python verbs under it."""

import json
import math
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from pyarrow import csv

import sojourn
from sojourn.cli import dispatch

NAME = "<b>&life"
INFER = ("infer", "query.json", "--output", "answer.json")


def query(*evidence, count=0, rate=1):
    """A life that ends at `rate`, and `count` switches."""
    life = {"name": NAME, "states": ["on", "off"], "initial": [1, 0]}
    rates = [{"given": [it], "Q": [[-1, 1], [1, -1]]} for it in life["states"]]
    switches = [life | {"name": f"s{it}", "parents": [NAME], "rates": rates} for it in range(count)]
    return {
        "T": 2,
        "times": [1],
        "variables": [life | {"rates": [{"Q": [[-rate, rate], [0, 0]]}]}, *switches],
        "evidence": [
            {"type": "point", "variable": NAME, "time": t, "state": s} for t, s in evidence
        ],
    }


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def call(content, *words):
        monkeypatch.chdir(tmp_path)
        Path("query.json").write_text(content if isinstance(content, str) else json.dumps(content))
        monkeypatch.setattr(sys, "argv", ["sojourn", "ctbn", *words])
        with pytest.raises(SystemExit) as stop:
            dispatch()
        return stop.value.code, capsys.readouterr().err

    return call


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_infer_writes_the_posterior(command, method):
    assert command(query((2, "off")), *INFER, "--method", method, "--paths", "3") == (0, "")
    answer = json.loads(Path("answer.json").read_text())
    assert answer["marginals"][0]["p"][NAME][0] == pytest.approx(1 / (1 + math.e), abs=0.02)
    assert answer["diagnostics"]["converged"]
    assert ("log_evidence" in answer) == (method == "auto")
    assert [path[NAME]["initial"] for path in answer["paths"]] == ["on"] * 3
    assert [len(path[NAME]["transitions"]) for path in answer["paths"]] == [1] * 3


def test_auto_samples_a_large_network_and_says_if_it_did_not_converge(command):
    code, message = command(query(count=20), *INFER, "--sweeps", "8")
    assert code == 3
    assert "did not converge" in message
    assert not json.loads(Path("answer.json").read_text())["diagnostics"]["converged"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "Cannot read"),
        ("[]", "not valid"),
        (query((0.5, "off"), (1.5, "on"), (2, "on")), f"{NAME} is 'on' at time 1.5"),
        (query(count=20), "joint states"),
        (query(count=12, rate=1e12), "too fast"),
    ],
    ids=["broken", "list", "impossible", "large", "fast"],
)
def test_a_bad_query_gets_one_message(command, content, words):
    code, message = command(content, *INFER, "--method", "exact")
    assert (code, message.count("\n")) == (2, 1)
    assert words in message
    assert not Path("answer.json").exists()


def test_simulate_writes_paths(command):
    words = ("simulate", "query.json", "--horizon", "99", "--users", "5", "--output", "paths.csv")
    assert command(query(), *words) == (0, "")
    rows = csv.read_csv("paths.csv").to_pydict()
    assert rows == sojourn.ctbn.simulate(query(), 5, 99).to_pydict()
    assert (rows["state"], rows["variable"]) == (["on", "off"] * 5, [NAME] * 10)


@pytest.mark.parametrize("count", [0, 3])
def test_draw_writes_a_picture_with_every_name_and_arrow(command, count):
    assert command(query(count=count), "draw", "query.json", "--output", "graph.svg") == (0, "")
    picture = ElementTree.parse("graph.svg")
    assert [it.text for it in picture.findall(".//{*}text")] == [NAME, "s0", "s1", "s2"][
        : count + 1
    ]
    assert len(picture.findall("{*}path")) == count


@pytest.mark.parametrize("options", [{"method": "guess"}, {"seed": -1}, {"paths": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(sojourn.ConfigError):
        sojourn.ctbn.infer(query(), **options)


@pytest.mark.parametrize(("method", "step"), [("exact", "Solving"), ("gibbs", "Sampling")])
def test_long_work_shows_progress_and_gives_the_same_answer(command, monkeypatch, method, step):
    words = query((2, "off"), count=2), *INFER, "--method", method
    assert command(*words) == (0, "")
    quiet = json.loads(Path("answer.json").read_text())
    for module in ("models.ctbn.gibbs.chains", "models.ctbn.exact_answer"):
        monkeypatch.setattr(f"sojourn.{module}.LONG_WORK", 0)
    assert step in command(*words)[1]
    assert json.loads(Path("answer.json").read_text())["marginals"] == quiet["marginals"]
