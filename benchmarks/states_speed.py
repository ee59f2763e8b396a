"""CPU time of the renewal family: a fit to a full sample, and a forecast for many users."""

import time

import numpy as np

from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.sequences import Sequences
from sojourn.core.statistics import Statistics
from sojourn.core.time import Clock
from sojourn.models.renewal.fit.fitting import fit_renewal

# States, period, users, periods of past, steps ahead, and users forecast.
SHAPES = [
    (3, "week", 30_000, 52, 13, 25_000),
    (3, "day", 8_000, 365, 365, 1_000),
    (17, "day", 8_000, 365, 365, 50),
]


def wanderers(size, period, users, periods):
    random = np.random.default_rng(0)
    moves = random.random((users, periods)) < random.beta(1, 9, (users, 1))
    states = np.cumsum(moves * random.integers(1, size, moves.shape), axis=1) % size
    first, states = np.full(users, 2_800), states.astype(np.uint8).ravel()
    offsets = periods * np.arange(users + 1)
    sequences = Sequences(Clock(period, "UTC"), first, first, offsets, states, states % 2)
    return Statistics.of_sequences(sequences, size, np.arange(users, dtype=np.uint64), {})


def timed(function, *arguments, **keywords):
    began = time.process_time()
    return function(*arguments, **keywords), time.process_time() - began


def main():
    print("| States | Period | Users x past | Fit | Steps | Forecast, per user |")
    print("|---" * 6 + "|")
    for size, period, users, periods, steps, scored in SHAPES:
        sample, options = wanderers(size, period, users, periods), ModelOptions(period=period)
        graph = Graph(tuple(map(str, range(size))), np.ones((size, size), bool), continuous=False)
        fit_renewal(sample[:5], graph, options).posterior(sample[:1]).distribution([1])  # Compiles.
        model, fitting = timed(fit_renewal, sample, graph, options, threads=1)
        _, scoring = timed(model.posterior(sample[:scored]).distribution, np.arange(1, steps + 1))
        print(
            f"| {size} | {period} | {users:,} x {periods} | {fitting:.2f} s | {steps} "
            f"| {1e6 * scoring / scored:,.1f} µs |"
        )


if __name__ == "__main__":
    main()
