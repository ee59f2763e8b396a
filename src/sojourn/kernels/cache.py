"""Where compiled kernels are kept between runs.

Numba's own key covers only the file that defines a kernel, so it serves stale code after a helper
or a constant in another file changes. Ours covers every module of the package that the kernel's
module imports, directly or not.
"""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numba

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (sojourn[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@dataclass(frozen=True)
class KernelLocator:
    """Tells Numba where to cache one kernel. Its methods are those of Numba's cache locators."""

    folder: Path
    line: int
    """Of the kernel's definition, which tells apart two that have one name."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Self:
        return cls(_cache_folder(function.__module__), function.__code__.co_firstlineno)

    def ensure_cache_path(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self.folder)

    def get_source_stamp(self) -> str:
        return self.folder.name

    def get_disambiguator(self) -> str:
        return str(self.line)


def source_digest(module: str) -> str:
    """A hash of the source of a module, and of all that it imports from this package."""
    reached, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += _imports(name)
    sources = "".join(name + _source(name) for name in sorted(reached))
    return hashlib.sha256(sources.encode()).hexdigest()[:16]


@cache
def _cache_folder(module: str) -> Path:
    """The module's folder in the cache or, if that is read-only, a temporary copy of it."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 # It never raises.
    name = source_digest(module) + ("-checked" if numba.config.BOUNDSCHECK else "")
    folder = Path(os.environ.get("SOJOURN_CACHE") or Path(home, "sojourn"), name)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        return folder
    # Numba fails if it cannot save a kernel that it had to compile.
    copy = _scratch_folder() / name
    copy.mkdir(exist_ok=True)
    with suppress(OSError):
        for file in folder.iterdir():
            shutil.copyfile(file, copy / file.name)
    return copy


@cache
def _scratch_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="sojourn-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def _imports(module: str) -> list[str]:
    """What a module imports from this package. Each imported name may be a module too."""
    imported = []
    for origin, names in _IMPORT.findall(_source(module)):
        if _source(origin):
            imported.append(origin)
        else:
            imported += [f"{origin}.{name}" for name in re.findall(r"\w+", names)]
    return imported


@cache
def _source(module: str) -> str:
    """The text of a module, or "" for a package or any other name."""
    file = _SOURCE_ROOT.joinpath(*module.split(".")).with_suffix(".py")
    return file.read_text("utf-8") if file.is_file() else ""
