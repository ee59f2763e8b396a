"""Sweeps and effective samples per second of both samplers, and the gain from a second core."""

import json
import resource
import time

from sojourn.models.ctbn.gibbs.chains import Chains
from sojourn.models.ctbn.gibbs.diagnostics import estimate
from sojourn.models.ctbn.query import load_query

from measure import SHARED

CHAINS = 2


def measure(query, sampler, sweeps, threads):
    """Seconds, and the least effective size among dwell times and jump counts."""
    chains = Chains(query, CHAINS, 0, threads)
    chains.run(sampler, sweeps // 20)
    start = time.perf_counter()
    batches = chains.run(sampler, sweeps, 128)
    return time.perf_counter() - start, estimate(batches).ess[: len(query.network.rates)].min()


def main():
    print("| Network | Sampler | Sweeps/s | ESS/s | Two cores |\n|---|---|---|---|---|")
    for name, sweeps in {"chain5": 400_000, "loop4": 100_000, "chain20": 1000}.items():
        query = load_query(json.loads((SHARED / "ctbn" / f"{name}.json").read_text()))
        for sampler, count in {"uniformization": sweeps, "inversion": sweeps // 4}.items():
            (alone, ess), (both, _) = (
                measure(query, sampler, count, threads) for threads in (1, 2)
            )
            figures = f"{CHAINS * count / alone:,.0f} | {ess / alone:,.0f} | {alone / both:.2f}x"
            print(f"| {name} | {sampler} | {figures} |", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    main()
