"""What ten times the input costs `sojourn run`, and what a night that adds 1% costs summarize."""

import pyarrow.parquet as pq

from logs import AS_OF, Log, write_job
from measure import SOJOURN, clear_output, compare, print_header, print_row, run_once

M = 1_000_000
DAILY = 'period = "day"', 'state = "state"'
PAIRS = {
    "Events: 10M to 100M, of 500,000 users": [(Log(10 * M),), (Log(100 * M, per_user=200),)],
    "Users: 0.5M to 5M, with 20 events each": [(Log(10 * M),), (Log(100 * M),)],
    "Periods: 110 to 1,100 days": [(Log(2 * M, days=days), *DAILY, 28) for days in (110, 1_100)],
    "Horizon: 36 to 360 days": [(Log(2 * M, days=1_100), *DAILY, days) for days in (36, 360)],
    "Files: 500 to 5,000, of 4,000 events": [(Log(n * 4_000, files=n),) for n in (500, 5_000)],
}


def tenfold():
    print_header("Ten times the", "Before", "After", "Time", "Memory")
    for name, jobs in PAIRS.items():
        results = []
        for job in jobs:
            command = [*SOJOURN, "run", write_job(*job), "--as-of", AS_OF]
            results += compare({name: command}, 1, clear_output, warm=not results).values()
        ratios = (f"{large / small:.1f}x" for small, large in zip(*results, strict=True))
        print_row(name, *(f"{seconds:.1f} s, {peak:,.0f} MB" for seconds, peak in results), *ratios)


def night(log):
    # The log's last hundredth again stands for a night's events.
    extra = pq.read_table(max(log.folder.glob("part-*")))[-log.events // 100 :]
    tonight, job = log.folder / "tonight.parquet", write_job(log, 'period = "continuous"', DAILY[1])
    command = {"sojourn": [*SOJOURN, "summarize", job, "--as-of", AS_OF]}

    def before_rebuild():
        clear_output()
        pq.write_table(extra, tonight)

    def before_night():
        tonight.unlink(missing_ok=True)
        run_once(command["sojourn"])
        pq.write_table(extra, tonight)

    try:
        rebuild = compare(command, 3, before_rebuild)["sojourn"][0]
        nightly = compare(command, 3, before_night)["sojourn"][0]
    finally:
        tonight.unlink(missing_ok=True)
    print_header("Events", "Rebuild", "A night that adds 1%", "Ratio")
    print_row(
        f"{log.events:,}", f"{rebuild:.2f} s", f"{nightly:.2f} s", f"{rebuild / nightly:.1f}x"
    )


if __name__ == "__main__":
    tenfold()
    night(Log(100 * M))
