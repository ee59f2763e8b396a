"""Settings for a process that does nothing but run the command. They save a third of its time."""

from __future__ import annotations

import atexit
import ctypes
import gc
import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sojourn.core.config import Job

# Beam loads these if it can, for sources, types and runners that we do not use.
_UNUSED = {"pandas", "pymongo", "bson", "boto3", "dill", "apache_beam.io.gcp"}
# It imports these whether or not it uses them. They load if they are ever touched.
_DEFERRED = {"httplib2", "yaml", "fastavro"}
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


class _SkipUnused:
    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name in _UNUSED or (name == "scipy.linalg" and _numba_is_probing()):
            raise ModuleNotFoundError(f"The sojourn command does not load {name}", name=name)
        spec = PathFinder.find_spec(name) if name in _DEFERRED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def _numba_is_probing() -> bool:
    """Numba looks for a BLAS as it starts, and no kernel calls one."""
    return any(frame.f_code.co_name == "_check_blas" for frame, _ in traceback.walk_stack(None))


def tune_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A state's name may not fit the terminal's code.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Our own threads fill the cores.
    gc.set_threshold(500_000)  # Imports make a million objects that are never garbage.
    sys.meta_path.insert(0, _SkipUnused())
    # Each bucket needs arrays like those of the last, which glibc would hand back in between.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)


@contextmanager
def quick_exit() -> Iterator[None]:
    """End after the exit handlers of what the body loads, without taking every object apart."""
    codes: list[int] = []

    def leave() -> None:
        for code in codes:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)

    atexit.register(leave)  # Handlers run in reverse order.
    try:
        yield
    except SystemExit as stop:
        codes += [stop.code] if isinstance(stop.code, int) else []
        raise


def prepare(path: Path) -> Job:
    """Load a job. If it names a runner of its own, that may need any part of Beam."""
    from sojourn.core.job_file import load_job

    job = load_job(path)
    if job.engine.beam:
        _UNUSED.clear()
    if job.engine.beam or job.engine.scheduler:
        _DEFERRED.clear()  # Before Python 3.12, two threads must not touch one at once.
    return job
