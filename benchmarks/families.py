"""`sojourn run` for each family and kind of job, beside the time to read and write its data."""

import argparse
import json
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sojourn

from logs import AS_OF, Log, write_job
from measure import DATA, SOJOURN, clear_output, print_header, print_row, run_once

LOG, STATE = Log(4_000_000), 'state = "state"'
YEARS = Log(2_000_000, per_user=100, days=1_095)

# It reads the input and the forecast, and writes the forecast again.
COPY = """
import glob, sys, pyarrow.parquet as pq
for name in glob.glob(sys.argv[1] + "/*.parquet"):
    pq.ParquetFile(name).read()
for name in glob.glob(sys.argv[2] + "/users/*.parquet"):
    pq.write_table(pq.ParquetFile(name).read(), sys.argv[3])
"""


def family(name, source="", log=LOG, period="week", more="", **keys):
    model = f'period = "{period}"\nfamily = "{name}"\n{more}'
    return log.folder, write_job(log, model, source, **keys)


def with_features(name, source=""):
    """Half are numbers and half categories. They say nothing, which costs a fit no less."""
    path, random = DATA / "features.parquet", np.random.default_rng(0)
    columns = {f"x{at}": random.normal(size=LOG.users) for at in range(25)}
    columns |= {
        f"c{at}": pa.array(list("abcd")).take(random.integers(4, size=LOG.users))
        for at in range(25)
    }
    pq.write_table(pa.table({"user": np.arange(LOG.users) + 1_000_000} | columns), path)
    folder, job = family(name, source)
    job.write_text(
        f'{job.read_text()}[users]\npath = "{path.name}"\nfeatures = {json.dumps([*columns])}'
    )
    return folder, job


def network(observed):
    folder, job = DATA / "network", DATA / "job.toml"
    folder.mkdir(exist_ok=True)
    pq.write_table(sojourn.simulate(20_000, 364, network=True), folder / "log.parquet")
    job.write_text(
        '[input]\npath = "network"\nuser = "user_id"\ntime = "time"\nstate = "plan"\n'
        '[variables.engagement]\nstate = "engagement"\n'
        f'[variables.payment]\nstate = "payment"\nobserved = "{observed}"\n'
        '[model]\nperiod = "continuous"\n[forecast]\nhorizon = ["30d", "90d"]\n'
        '[output]\npath = "out"\n'
    )
    return folder, job


CASES = {
    "Activity, auto": partial(family, "auto"),
    "Activity, markov": partial(family, "markov"),
    "Activity, mixture": partial(family, "mixture"),
    "3 states, auto": partial(family, "auto", STATE),
    "3 states, dirichlet": partial(family, "dirichlet", STATE),
    "3 states, mixture": partial(family, "mixture", STATE),
    "3 states, 3 segments": partial(family, "mixture", STATE, more="segments = 3"),
    "3 states, continuous": partial(family, "auto", STATE, period="continuous", horizon=[30, 90]),
    "17 states, auto": partial(family, "auto", STATE, Log(4_000_000, states=17)),
    "17 states, mixture": partial(family, "mixture", STATE, Log(4_000_000, states=17)),
    "50 features, activity, auto": partial(with_features, "auto"),
    "50 features, 3 states, auto": partial(with_features, "auto", STATE),
    "50 features, 3 states, mixture": partial(with_features, "mixture", STATE),
    "Daily, 3 years + 365, activity": partial(family, "auto", "", YEARS, "day", horizon=365),
    "Daily, 3 years + 365, 3 states": partial(family, "auto", STATE, YEARS, "day", horizon=365),
    "3 variables": partial(network, "always"),
    "3 variables, one hidden": partial(network, "visits"),
}


def measure(name, log, job):
    for _ in range(2):  # The first may compile kernels. After a long one, that does not show.
        clear_output()
        seconds, peak = run_once([*SOJOURN, "run", job, "--as-of", AS_OF])
        if seconds > 90:
            break
    run = DATA / "out" / json.loads((DATA / "out" / "latest.json").read_text())["run"]
    manifest, model = (json.loads((run / f"{it}.json").read_text()) for it in ("manifest", "model"))
    least, _ = run_once([sys.executable, "-c", COPY, log, run, DATA / "copy.parquet"])
    stages = [manifest["stages"][stage]["seconds"] for stage in ("summarize", "fit", "forecast")]
    print_row(
        name,
        f"{manifest['users']:,}",
        model["family"],
        " + ".join(f"{it:.1f}" for it in stages),
        f"{seconds:.1f} s, {peak:,.0f} MB",
        f"{least:.1f} s",
        f"{model['log_likelihood']:,.0f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of cases")
    only = parser.parse_args().only
    print_header(
        "Job",
        "Users",
        "Family",
        "Summarize + fit + forecast",
        "Whole run",
        "Read and write",
        "Log-likelihood",
    )
    for name, case in CASES.items():
        if not only or any(part in name for part in only):
            measure(name, *case())


if __name__ == "__main__":
    main()
