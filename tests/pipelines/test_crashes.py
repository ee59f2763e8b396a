"""The quick version of benchmarks/crashes.py."""

import runpy

from support import ROOT


def test_kills_and_failed_writes_lose_nothing(tmp_path):
    script = runpy.run_path(str(ROOT / "benchmarks" / "crashes.py"))
    nights = script["Nights"](tmp_path)
    assert script["kill_at_random"](nights, 3) == 3
    script["limit_file_size"](nights, [0, 40_000])
