"""Fitting and forecasting beside the reference method, in CPU time once both are compiled."""

import argparse
import json
import statistics
import time
from functools import partial

import numpy as np
import reference
from mixtures_data import CYCLIC, EBMT, FULL, customers, distinct_users, keys

from sojourn.core.sections import ModelOptions
from sojourn.inference import fit
from sojourn.models.mixture.posterior import Posterior

from measure import DATA, print_header, print_row

FITS = {"144,510 users": (144_510, 0), "30,000 users, 8 features": (30_000, 8)}
FORECASTS = {
    "3 states, 20 steps": (FULL, 20),
    "EBMT's graph, continuous": (EBMT, 1800.0),
    "3 states with cycles, continuous": (CYCLIC, 90.0),
}
USERS, CHECKED, TRUE_DRAWS = 50_000, 200, 4_000


def timed(function, repeats=5):
    """The result, and the median CPU seconds after a first call that compiles."""
    result, seconds = function(), []
    for _ in range(repeats):
        began = time.process_time()
        function()
        seconds.append(time.process_time() - began)
    return result, statistics.median(seconds)


def measure_fit(name, users, features, reuse):
    data = customers(users, features)
    saved = DATA / f"reference-{users}-{features}.json"
    if not (reuse and saved.exists()):
        DATA.mkdir(exist_ok=True)
        saved.write_text(json.dumps(reference.fit(data.counts, list(data.features.values()))))
    reached, theirs = json.loads(saved.read_text())
    options = ModelOptions(period="day", family="mixture", features=tuple(data.features))
    model, ours = timed(partial(fit, [lambda: data], FULL, options, threads=1, penalty=0))
    print_row(
        name,
        f"{theirs:.1f} s, {reached:,.4f}",
        f"{ours:.4f} s, {model.log_likelihood:,.4f}",
        f"{theirs / ours:,.0f}x",
    )


def measure_forecast(name, graph, horizon):
    mixing, state = distinct_users(graph, USERS, horizon)
    posterior = Posterior(np.ones((USERS, 1)), (mixing,), state, keys(USERS))
    horizons = [horizon] if graph.continuous else np.arange(1, horizon + 1)
    ours, our_time = timed(partial(posterior.distribution, horizons))

    mean, size = mixing.mean[:CHECKED], 1 / mixing.spread[:CHECKED]
    alpha, beta = (size, size / mean) if graph.continuous else (size * mean, size * (1 - mean))
    forecast = partial(reference.forecaster(graph, horizon), alpha, beta, state[:CHECKED])
    theirs, their_time = timed(partial(forecast, seed=0))
    # Halves of a long run of the reference err independently, so their own noise cancels out.
    runs = np.array([forecast(seed=1 + run) for run in range(TRUE_DRAWS // reference.DRAWS)])
    first, second = runs[::2].mean(axis=0), runs[1::2].mean(axis=0)

    def cell(result, seconds):
        squared = np.mean((result[:CHECKED] - first) * (result[:CHECKED] - second))
        return f"{seconds * 1e6:,.2f} µs, {np.sqrt(max(squared, 0)):.4f}"

    our_time, their_time = our_time / USERS, their_time / CHECKED
    print_row(
        name, cell(theirs, their_time), cell(ours, our_time), f"{their_time / our_time:,.0f}x"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["fit", "forecast"])
    parser.add_argument("--reuse", action="store_true", help="keep the reference's last fits")
    options = parser.parse_args()
    if options.only != "forecast":
        print_header("Fit", "Reference: time, log-likelihood", "sojourn", "Ratio")
        for name, size in FITS.items():
            measure_fit(name, *size, options.reuse)
    if options.only != "fit":
        print_header("Forecast", "Reference: time per user, RMSE", "sojourn", "Ratio")
        for name, problem in FORECASTS.items():
            measure_forecast(name, *problem)


if __name__ == "__main__":
    main()
