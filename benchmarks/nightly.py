"""A night that adds 1% to a large log, against a rebuild; and the whole job as the log grows."""

import argparse
import shutil

import pyarrow.parquet as pq

from logs import AS_OF, event_log
from measure import DATA, SOJOURN, compare, print_header, print_row, run_once
from summarize import write_job


def night(events):
    log = event_log(events, events // 20)
    last = max(log.glob("part-*"))
    # The log's last hundredth again stands for a night's events.
    extra, tonight = pq.read_table(last)[-events // 100 :], log / "tonight.parquet"
    command = {"sojourn": [*SOJOURN, "summarize", write_job(log, "states"), "--as-of", AS_OF]}

    def before_rebuild():
        shutil.rmtree(DATA / "out", ignore_errors=True)
        pq.write_table(extra, tonight)

    def before_night():
        tonight.unlink(missing_ok=True)
        run_once(command["sojourn"])
        pq.write_table(extra, tonight)

    try:
        rebuild = compare(command, 2, before_rebuild)["sojourn"][0]
        nightly = compare(command, 2, before_night)["sojourn"][0]
    finally:
        tonight.unlink(missing_ok=True)
    print_header("Events", "Rebuild", "A night that adds 1%", "Ratio")
    print_row(
        f"{events / 1e6:g}M", f"{rebuild:.2f} s", f"{nightly:.2f} s", f"{rebuild / nightly:.1f}x"
    )


def scaling(sizes):
    print_header("Events", "Users", "`sojourn run`", "Peak memory", "Work folder")
    for events in map(int, sizes):
        shutil.rmtree(DATA / "out", ignore_errors=True)
        job = write_job(event_log(events, events // 20), "weekly")
        seconds, peak = run_once([*SOJOURN, "run", job, "--as-of", AS_OF])
        stored = sum(it.stat().st_size for it in (DATA / "out" / "work").rglob("*"))
        figures = f"{seconds:.1f} s", f"{peak:,.0f} MB", f"{stored / 1e6:,.0f} MB"
        print_row(f"{events / 1e6:g}M", f"{events / 20e6:g}M", *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--night", type=float, nargs="*", default=[100e6])
    parser.add_argument("--scaling", type=float, nargs="*", default=[2e6, 20e6, 200e6])
    options = parser.parse_args()
    for size in options.night:
        night(int(size))
    scaling(options.scaling)
