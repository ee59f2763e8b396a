"""The one way in which kernels are compiled and cached."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use: serial and without the GIL, so that the engine owns the threads."""
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered and fused, which lets the compiler vectorise them."""
    return _compile(function, fastmath={"reassoc", "contract", "arcp", "nsz"})


def inline_kernel(function: Function) -> Function:
    """A small helper that is copied into its callers, and that allocates nothing."""
    # Without Numba's runtime it counts no references to arrays, which can quadruple a loop's time.
    return _compile(function, forceinline=True, _nrt=False)


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if folder := _cache_folder(function.__module__):
        # Numba reads this setting only now, so other libraries never see our folder.
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
        try:
            compiled._cache = _Cache(function)
        finally:
            numba.config.CACHE_DIR = theirs
    return compiled


class _Cache(FunctionCache):
    """Numba's own first loads all that it could compile with, which takes a tenth of a second."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


@cache
def _cache_folder(module: str) -> str:
    """A folder named after the module's source, or "" if none can be written."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folder = Path(os.environ.get("SOJOURN_CACHE") or Path(home, "sojourn"), _digest(module))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return ""
    return str(folder) if os.access(folder, os.W_OK) else ""


@cache
def _digest(module: str) -> str:
    """Covers imported kernels too: Numba alone would serve stale code after one of them changes."""
    source = Path(__file__).with_name(module.rpartition(".")[2] + ".py").read_text("utf-8")
    imported = re.findall(r"^from (sojourn\.kernels\.\w+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_digest, imported)]).encode()).hexdigest()[:16]
