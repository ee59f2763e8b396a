"""El-Hay, Friedman and Kupferman's experiment: error against burn-in and the number of samples.

python gibbs_experiment.py QUERY.json OUT.png, with matplotlib installed. Each sample is the last
path of a chain of its own. The error is that of the expected dwell times and jump counts.
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from sojourn.models.ctbn.exact import expectations
from sojourn.models.ctbn.gibbs.sampler import sample_paths
from sojourn.models.ctbn.query import load_query

BURN_INS = 1, 10, 100, 1000
SAMPLES = 2 ** np.arange(2, 10)


def main(source, picture):
    query = load_query(json.loads(Path(source).read_text()))
    network, key = query.network, np.arange(SAMPLES[-1], dtype=np.uint64)
    exact = expectations(network, query.evidence)[1][0]
    counted = exact > 0.05
    evidence, paths, done = query.evidence.select(np.zeros(len(key), int)), None, 0
    for burn_in in BURN_INS:
        paths, _ = sample_paths(
            network, evidence, key, burn_in, burn_in - done, current=paths, invert=True
        )
        done, drawn = burn_in, network.tally(paths, each=True)[:, counted]
        errors = [np.abs(drawn[:count].mean(0) / exact[counted] - 1).mean() for count in SAMPLES]
        print(f"Burn-in {burn_in}: error {errors[-1]:.3f} with {SAMPLES[-1]} samples")
        plt.loglog(SAMPLES, errors, marker="o", label=f"burn-in {burn_in}")
    plt.xlabel("Samples")
    plt.ylabel("Mean relative error")
    plt.legend()
    plt.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
