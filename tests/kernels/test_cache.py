"""The kernel cache, tried in fresh processes on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sojourn

KERNEL = """
from sojourn.core.probe import FACTOR
from sojourn.kernels.jit import kernel

@kernel
def scaled(value):
    return FACTOR * value
"""
CALL = """
from sojourn.kernels.nested.probe import scaled
print(scaled({argument}), sum(scaled.stats.cache_hits.values()))
"""
# Root may write anywhere, so it is told that it may not.
READ_ONLY = """
import os
os.access = lambda path, mode: not str(path).startswith(os.environ["SOJOURN_CACHE"])
"""


@pytest.fixture
def package(tmp_path):
    package = shutil.copytree(Path(sojourn.__file__).parent, tmp_path / "src" / "sojourn")
    (package / "kernels" / "nested").mkdir()
    (package / "kernels" / "nested" / "probe.py").write_text(KERNEL)
    (package / "core" / "probe.py").write_text("FACTOR = 2\n")
    return package


def call(package, argument="1", first="", cache="cache"):
    """The kernel's result, and how often it was found in the cache."""
    settings = {"PYTHONPATH": str(package.parent), "SOJOURN_CACHE": str(package.parent / cache)}
    command = [sys.executable, "-c", first + CALL.format(argument=argument)]
    return subprocess.check_output(command, env=os.environ | settings, text=True).split()


def cached_files(package):
    return sorted((package.parent / "cache").rglob("*.nb?"))


def test_a_constant_that_changes_in_core_is_compiled_again(package):
    assert call(package) == ["2", "0"]
    assert call(package) == ["2", "1"]
    (package / "core" / "probe.py").write_text("FACTOR = 30\n")
    assert call(package) == ["30", "0"]


def test_a_read_only_cache_is_read_and_what_it_lacks_is_compiled(package):
    call(package)
    before = cached_files(package)
    assert call(package, first=READ_ONLY) == ["2", "1"]
    assert call(package, "1.5", first=READ_ONLY) == ["3.0", "0"]
    assert cached_files(package) == before


def test_kernels_run_where_no_cache_can_be_made(package):
    assert call(package, cache="sojourn/__init__.py/cache") == ["2", "0"]
