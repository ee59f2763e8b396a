"""What is too large is refused before it takes the time or the memory."""

import numpy as np
import pytest

import sojourn
from sojourn.models.ctbn import simulation
from sojourn.models.ctbn.gibbs import chains


def variable(name="a", states=2, rate=1.0, parents=()):
    """Every jump has the same rate. Its parents must have one state each."""
    rates = rate * (1 - states * np.eye(states))
    return {
        "name": name,
        "states": list(range(states)),
        "parents": list(parents),
        "initial": [1 / states] * states,
        "rates": [{"given": [0] * len(parents), "Q": rates.tolist()}],
    }


def query(*variables, **keys):
    return {"T": 1, "variables": list(variables or [variable()])} | keys


def family(parents):
    names = [f"p{it}" for it in range(parents)]
    return query(variable(parents=names), *(variable(it, 1) for it in names))


TOO_LARGE = {
    "states": (query(variable(states=101)), {}, "variables.0.states.* at most 100"),
    "parents": (family(70), {}, "variables.0.parents.* at most 30"),
    "joint": (query(*map(variable, range(200))), {"method": "exact"}, "at least 1e60 joint"),
    "rate": (query(variable(rate=1e300)), {}, "variables.0.rates.0.Q.0.0.* at most 1e"),
    "stiffness": (query(T=1e13), {}, r"rates of a \(up to 1\) are too fast for a T of 1e\+13"),
    "instant": (query(T=5e-324), {"method": "gibbs"}, "at T: A time should be 0 or at least"),
    "room": (query(T=1e9), {"method": "gibbs"}, "too fast"),
    "work": (query(variable(states=60), T=200), {"method": "inversion"}, "too fast"),
    "marginals": (query(variable(states=100), times=[1] * 10_000), {}, "fewer `times`"),
    "times": (
        query(*map(variable, range(15)), times=np.linspace(0, 1, 9_000).tolist()),
        {"method": "exact"},
        "too many times",
    ),
    "exact paths": (query(T=99), {"paths": 20_000}, r"at most (9,999|10,000) paths"),
    "gibbs paths": (query(T=99), {"paths": 20_000, "method": "gibbs"}, r"at most [\d,]+ paths"),
    "chains": (query(variable(states=100)), {"method": "gibbs", "chains": 999}, "203 chains"),
    "sweeps": (query(), {"method": "gibbs", "sweeps": 10**30}, "at most .* sweeps"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_query_that_is_too_large_is_refused(case):
    content, options, words = TOO_LARGE[case]
    with pytest.raises(sojourn.SojournError, match=words):
        sojourn.ctbn.infer(content, **options)


@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_the_most_parents_are_handled(method):
    answer = sojourn.ctbn.infer(family(30), method=method)
    assert answer["marginals"][0]["p"]["a"] == pytest.approx([0.5, 0.5], abs=0.02)


def test_fewer_batches_give_the_same_answer(monkeypatch):
    monkeypatch.setattr(chains, "_MAX_SUMS", 4 * 10 * 13)
    answer = sojourn.ctbn.infer(query(), method="gibbs")
    assert answer["diagnostics"]["converged"]
    assert answer["marginals"][0]["p"]["a"] == pytest.approx([0.5, 0.5], abs=0.02)


def test_long_evidence_is_handled():
    count = 20_000
    jumps = [{"time": it + 0.5, "state": (it + 1) % 2} for it in range(count)]
    path = {"type": "path", "start": 0, "end": count, "initial": 0, "transitions": jumps}
    points = [{"type": "point", "time": it, "state": it % 2} for it in range(count)]
    evidence = [it | {"variable": "a"} for it in (path, *points)]
    answer = sojourn.ctbn.infer(query(T=count, evidence=evidence))
    assert answer["log_evidence"] == pytest.approx(np.log(0.5) - count)


@pytest.mark.parametrize(("users", "horizon"), [(10**9, 1), (1, 1e300), (100_000, 1), (1, np.nan)])
def test_a_simulation_that_is_too_large_is_refused(monkeypatch, users, horizon):
    monkeypatch.setattr(simulation, "MAX_ROWS", 150_000)
    with pytest.raises(sojourn.ConfigError, match="users"):
        sojourn.ctbn.simulate(query(), users, horizon)


def test_chains_whose_paths_do_not_fit_are_refused():
    with pytest.raises(sojourn.ConfigError, match="paths of 1,000 chains"):
        sojourn.ctbn.infer(query(T=20_000), method="gibbs", chains=1_000)
