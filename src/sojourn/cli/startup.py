"""Settings that make the command start and end quickly, and that change no result.

They apply only to the command's own process. That of a Python caller is left alone.
"""

from __future__ import annotations

import ctypes
import gc
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sojourn.core.config import Job

# Beam imports these if they are installed, for sources and types that a local run does not use.
_OPTIONAL_FOR_BEAM = ("pandas", "pymongo", "bson", "boto3", "dill", "apache_beam.io.gcp")
# Numba imports these to see whether there is a BLAS or a cffi, which no kernel calls.
_OPTIONAL_FOR_NUMBA = ("scipy.linalg.cython_blas", "scipy.linalg", "cffi")

# The numbers of two parameters of glibc's mallopt, from <malloc.h>.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MEBIBYTE = 1 << 20


def tune_process() -> None:
    """Set up the output, the BLAS, the garbage collector and the allocator for one command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may lack a character of a state's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Our own threads fill the cores.
    gc.set_threshold(500_000)  # Imports make a million objects that are never garbage.
    # Each bucket needs arrays like those of the last, which glibc would hand back in between.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 * _MEBIBYTE)
        mallopt(_M_TRIM_THRESHOLD, 256 * _MEBIBYTE)
        # Arrow then shares that memory with NumPy, instead of claiming new pages for a pool.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def load_job_and_beam(path: Path) -> Job:
    """Load a job file and, if the job runs in this process, import Beam and Numba without extras.

    A job that names a runner or a cluster may need any part of Beam, so for such a job the first
    stage imports Beam in the ordinary way.
    """
    from sojourn.storage.job_file import load_job

    job = load_job(path)
    if not job.engine.beam and not job.engine.scheduler:
        with _hiding(_OPTIONAL_FOR_BEAM):
            import_module("sojourn.transforms")
        with _hiding(_OPTIONAL_FOR_NUMBA):
            import_module("numba.np.arraymath")
            import_module("numba.core.typing.cffi_utils")
    return job


@contextmanager
def _hiding(modules: Iterable[str]) -> Iterator[None]:
    """Within the block, those of the modules that are not yet imported seem not to be installed."""
    hidden = [name for name in modules if name not in sys.modules]
    # The import system raises ModuleNotFoundError for a name whose entry is None.
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
