"""Exact CTBN inference and forward simulation, beside pyAgrum, on the networks in ../shared/ctbn.

pyAgrum takes no evidence and starts uniformly, so that is the query on which the two are compared.
Each measurement is a process of its own, and counts CPU seconds once its imports are done.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np

from measure import SHARED, print_header, print_row

TIMEOUT = 45


def load(name):
    return json.loads((SHARED / "ctbn" / f"{name}.json").read_text())


def timed(work):
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def our_answer(query):
    import sojourn

    sojourn.ctbn.infer(query, method="exact")  # Loads the kernels.
    return timed(lambda: sojourn.ctbn.infer(query, method="exact"))


def our_prior(query):
    for variable in query["variables"]:
        variable["initial"] = [1 / len(variable["states"])] * len(variable["states"])
    seconds, answer = our_answer(query | {"evidence": [], "times": [query["T"]]})
    return seconds, list(answer["marginals"][0]["p"].values())


def our_simulation(query):
    from sojourn.models.ctbn.format import load_network
    from sojourn.models.ctbn.simulation import simulate

    network, key = load_network(query), np.arange(5_000)
    simulate(network, 1.0, key, 0)
    seconds, paths = timed(lambda: simulate(network, 100.0, key, 0))
    return seconds, len(paths.time) - len(key) * len(network.variables)


def their_network(query):
    import pyagrum
    from pyagrum import ctbn

    network = ctbn.CTBN()
    for variable in query["variables"]:
        network.add(pyagrum.LabelizedVariable(variable["name"], "", variable["states"]))
    for variable in query["variables"]:
        for parent in variable["parents"]:
            network.addArc(parent, variable["name"])
        for entry in variable["rates"]:
            given = dict(zip(variable["parents"], entry["given"], strict=True))
            source, target = ctbn.CIM.varI(variable["name"]), ctbn.CIM.varJ(variable["name"])
            for (i, j), rate in np.ndenumerate(entry["Q"]):
                network.CIM(variable["name"])[given | {source: i, target: j}] = float(rate)
    return ctbn, network


def their_prior(query):
    ctbn, network = their_network(query)
    engine = ctbn.SimpleInference(network)
    seconds, _ = timed(lambda: engine.makeInference(query["T"]))
    return seconds, [engine.posterior(it["name"]).tolist() for it in query["variables"]]


def their_simulation(query):
    ctbn, network = their_network(query)
    engine = ctbn.ForwardSamplingInference(network)
    return timed(lambda: engine.makeInference(timeHorizon=1_000, burnIn=0))


def measure(task, name):
    """Seconds and result, or None past the timeout."""
    command, one = [sys.executable, __file__, task.__name__, name], {"OPENBLAS_NUM_THREADS": "1"}
    try:
        return json.loads(subprocess.check_output(command, timeout=TIMEOUT, env=os.environ | one))
    except subprocess.TimeoutExpired:
        return None


def seconds_of(result):
    return f"{result[0]:.2g}" if result else f"unfinished at {TIMEOUT}"


def gap(one, other):
    """The greatest difference between the numbers that `other` has and those of `one`."""
    if isinstance(other, dict):
        return max(gap(one[key], other[key]) for key in other if key != "given")
    if isinstance(other, list):
        return max(gap(*pair) for pair in zip(one, other, strict=True))
    return abs(one - other)


def main():
    print_header("Everything, given the evidence", "sojourn, s", "Greatest error")
    for name in ("stairs1", "trap2", "loop4", "chain5"):
        ours, exact = measure(our_answer, name), load(f"{name}_exact")
        wanted = {key: exact[key] for key in ("log_evidence", "marginals", "statistics")}
        print_row(name, seconds_of(ours), f"{gap(ours[1], wanted):.0e}" if ours else "")
    print_header("Marginals at T, with no evidence", "sojourn, s", "pyAgrum, s", "Difference")
    for name in ("trap2", "loop4", "chain5"):
        ours, theirs = measure(our_prior, name), measure(their_prior, name)
        difference = f"{gap(ours[1], theirs[1]):.0e}" if ours and theirs else ""
        print_row(name, seconds_of(ours), seconds_of(theirs), difference)
    print_header("Simulation", "sojourn, transitions/s", "pyAgrum, transitions/s")
    for name in ("loop4", "chain5", "chain20"):
        results = (measure(task, name) for task in (our_simulation, their_simulation))
        print_row(name, *(f"{it[1] / it[0]:,.0f}" if it else seconds_of(it) for it in results))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(globals()[sys.argv[1]](load(sys.argv[2]))))
    else:
        main()
