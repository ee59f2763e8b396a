"""Kill the job at random moments, and fill its disk. The published run must stay whole."""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import sojourn

JOB = """
input = { path = "log", user = "user_id", time = "time" }
model = { period = "week", family = "mixture" }
forecast = { horizon = 8 }
output = { path = "out", keep = 2 }
engine = { buckets = 4 }
"""
# Imports write nothing, so the clock for a kill starts after them.
COMMAND = """
import sojourn.pipelines.fit, sojourn.pipelines.forecast, sojourn.cli
print(flush=True)
sojourn.cli.main()
"""


class Nights:
    """Each night rewrites one of the log's files, so that every run has layers to replace."""

    def __init__(self, folder):
        self.folder, self.log = Path(folder), sojourn.simulate(users=3_000, days=182)
        (self.folder / "log").mkdir()
        (self.folder / "job.toml").write_text(JOB)
        for part in range(4):
            self.rewrite(part)
        self.run()
        self.rewrite(0)
        self.seconds, self.expected = self.run()[1], sojourn.read(self.folder / "out", "users")

    def rewrite(self, night):
        pq.write_table(self.log[night % 4 :: 4], self.folder / "log" / f"{night % 4}.parquet")

    def run(self, kill_after=None, **options):
        """The exit code, the seconds taken, and what it printed."""
        words = [sys.executable, "-c", COMMAND, "run", self.folder / "job.toml"]
        with subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        ) as job:
            job.stdout.readline()
            began = time.perf_counter()
            try:
                job.wait(kill_after)
            except subprocess.TimeoutExpired:
                job.kill()
            return job.wait(), time.perf_counter() - began, job.stdout.read()

    def check_published(self):
        output = self.folder / "out"
        assert sojourn.read(output, "users") == self.expected
        run = output / json.loads((output / "latest.json").read_text())["run"]
        assert all((run / name).stat().st_size for name in ("model.json", "report.html"))

    def check_recovery(self):
        assert self.run()[0] == 0
        self.check_published()
        output = self.folder / "out"
        assert len(list((output / "runs").iterdir())) <= 2
        assert len(list(output.glob("work/*/summary.json"))) == 1
        assert not [*output.rglob("*.tmp"), *output.glob("work/*/spill")]


def kill_at_random(nights, kills):
    """Returns how many runs were cut short. One that finishes first does not count."""
    cut = 0
    for night, share in enumerate(np.random.default_rng(0).random(20 * kills)):
        if cut == kills:
            break
        nights.rewrite(night)
        code, _, printed = nights.run(kill_after=share * nights.seconds)
        assert code in (0, -9), printed
        cut += code != 0
        nights.check_published()
    nights.check_recovery()
    return cut


def limit_file_size(nights, sizes):
    """Writes past a size fail as they do on a full disk, and this needs no privilege."""
    for night, size in enumerate(sizes):
        nights.rewrite(night)
        code, _, printed = nights.run(
            preexec_fn=lambda it=size: resource.setrlimit(resource.RLIMIT_FSIZE, (it, it))
        )
        assert (code, "Traceback" in printed) == (1, False), printed
        nights.check_published()
    nights.check_recovery()


def fill_disk(nights):
    """The folder must be on a small file system of its own. Each night has a little more room."""
    ballast, failures = nights.folder / "ballast", 0
    for night, room in enumerate(range(0, 4_000_000, 200_000)):
        nights.rewrite(night)
        ballast.write_bytes(bytes(shutil.disk_usage(nights.folder).free - room))
        code, _, printed = nights.run()
        assert code in (0, 1), printed
        assert "Traceback" not in printed, printed
        failures += code
        ballast.unlink()
        nights.check_published()
    nights.check_recovery()
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument(
        "--small-disk", help="An empty file system of about 20 MB, such as a tmpfs, to fill."
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.small_disk) as folder:
        nights = Nights(folder)
        print(f"{kill_at_random(nights, options.kills)} runs killed; nothing lost")
        limit_file_size(nights, [0, 5_000, 40_000])
        if options.small_disk:
            print(f"{fill_disk(nights)} runs met a full disk; nothing lost")


if __name__ == "__main__":
    main()
