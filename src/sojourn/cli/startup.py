"""Settings for a process that does nothing but run the command. They save a third of its start."""

import gc
import io
import os
import sys
import traceback

# Beam loads these if it can, for sources and types that we do not use.
_UNUSED = ("pandas", "pymongo", "bson")


class _SkipUnused:
    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        if name in _UNUSED or (name == "scipy.linalg" and _numba_is_probing()):
            raise ModuleNotFoundError(f"The sojourn command does not load {name}", name=name)


def _numba_is_probing() -> bool:
    """Numba looks for a BLAS as it starts, and no kernel calls one."""
    return any(frame.f_code.co_name == "_check_blas" for frame, _ in traceback.walk_stack(None))


def tune_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A state's name may not fit the terminal's code.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Our own threads fill the cores.
    gc.set_threshold(500_000)  # Imports make a million objects that are never garbage.
    sys.meta_path.insert(0, _SkipUnused())
