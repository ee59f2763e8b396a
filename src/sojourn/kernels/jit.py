"""The one way in which kernels are compiled: the decorators that every kernel carries."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numba

from sojourn.kernels.cache import KernelLocator

Function = TypeVar("Function", bound=Callable[..., Any])

_LOCATOR = f"{KernelLocator.__module__}.{KernelLocator.__name__}"
_configuring = threading.Lock()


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
    # Numba reads this setting only as it decorates, so other libraries keep their own caches.
    with _configuring:
        other_locators = numba.config.CACHE_LOCATOR_CLASSES
        numba.config.CACHE_LOCATOR_CLASSES = _LOCATOR
        try:
            return numba.njit(nogil=True, error_model="numpy", cache=True, **options)(function)
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = other_locators
