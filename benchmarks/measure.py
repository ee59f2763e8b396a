"""Timing whole processes, side by side."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

DATA = Path(os.environ.get("SOJOURN_BENCHMARK_DATA") or Path(__file__).parent / "data").absolute()
SHARED = Path(__file__).parents[2] / "shared"
EXAMPLES = Path(__file__).parents[1] / "examples"
SOJOURN = [sys.executable, "-m", "sojourn"]

# A child's peak memory starts at its parent's, so a small process stands between us and it.
_LAUNCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run_once(command):
    """Wall seconds and peak megabytes."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    result = subprocess.run(launch, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{command} failed:\n{result.stderr}")
    return tuple(map(float, result.stdout.split()))


def clear_output():
    shutil.rmtree(DATA / "out", ignore_errors=True)


def compare(commands, repeats=3, before=lambda: None, warm=False):
    """Median seconds and greatest peak memory of each named command. They take turns.

    With `warm`, each is first run once, untimed.
    """
    for command in commands.values() if warm else ():
        before()
        run_once(command)
    results = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            before()
            os.sync()
            time.sleep(1)  # So that none inherits the write-back or warm pages of the one before.
            results[name].append(run_once(command))
    return {
        name: (statistics.median(seconds for seconds, _ in runs), max(peak for _, peak in runs))
        for name, runs in results.items()
    }


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
