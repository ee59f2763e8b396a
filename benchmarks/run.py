"""A default `sojourn run`, against the cost of its imports and of summarize alone."""

import shutil
import sys

from logs import AS_OF, event_log
from measure import DATA, EXAMPLES, SOJOURN, compare, print_header, print_row, run_once
from summarize import write_job

IMPORTS = "import apache_beam, dask, numba, scipy"


def measure(name, job, yardstick, label):
    commands = {"run": [*SOJOURN, "run", *job], label: yardstick}
    run_once(commands["run"])  # Compiles the kernels.
    results = compare(commands, 3, lambda: shutil.rmtree(DATA / "out", ignore_errors=True))
    (seconds, peak), (least, _) = results.values()
    print_row(
        name,
        f"{seconds:.2f} s, {peak:,.0f} MB",
        f"{label}: {least:.2f} s",
        f"{seconds / least:.1f}x",
    )


def main():
    print_header("Job", "`sojourn run`", "Yardstick", "Ratio")
    measure("cdnow", [EXAMPLES / "cdnow.toml"], [sys.executable, "-c", IMPORTS], "imports")
    job = [write_job(event_log(20_000_000, 1_000_000), "weekly"), "--as-of", AS_OF]
    measure("20M events, 1M users, 13 weeks", job, [*SOJOURN, "summarize", *job], "summarize")


if __name__ == "__main__":
    main()
