"""Which files a path, folder, glob or URI stands for."""

import hashlib
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from sojourn.core.errors import ConfigError
from sojourn.core.threads import map_threads
from sojourn.sources.rows import blaming
from sojourn.storage.files import is_transient, join, open_file, readers, resolve

_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|changelog|notice)(\.txt)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|pdf|html|docx?|png|jpe?g|toml|ya?ml|sql|py|ipynb|sh|crc|md5|sha256)",
    re.IGNORECASE,
)
_WILDCARD = re.compile(r"[*?\[]")
_OUTPUT = ("latest.json", "runs", "work", "backtests", "published")
_BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class InputFile:
    path: str
    size: int
    modified_ns: int


def list_files(
    location: str, key: str, output: str | None = None
) -> tuple[list[InputFile], dict[str, str]]:
    """The files to read, sorted by path, and those passed over, each with the reason.

    What runs wrote to the folder `output` is no input, although the input's folder may hold it.
    """
    try:
        system, path = resolve(location)
        found = {info.path: info for info in _expand(system, path.rstrip("/") or "/")}
    except (OSError, ValueError, pa.ArrowException) as error:
        if is_transient(error):
            raise
        raise ConfigError(f"Cannot list {location}: {error}. Correct {key}.") from None
    ours = [resolve(join(output, name))[1] for name in _OUTPUT] if output else []
    files, skipped = [], {}
    for name, info in sorted(found.items()):
        if name != path and any(f"{name}/".startswith(f"{entry}/") for entry in ours):
            continue
        place = _locate(name, location, path)
        if name != path and is_document(info.base_name):
            skipped[place] = "not data"
        elif not info.size:
            skipped[place] = "empty"
        else:
            files.append(InputFile(place, info.size, _modified(system, info)))
    if not files:
        reasons = " or ".join(sorted(set(skipped.values())))
        seen = f" What is there is {reasons}." if skipped else ""
        raise ConfigError(f"There are no files to read at {location}.{seen} Correct {key}.")
    return files, skipped


def is_document(name: str) -> bool:
    return bool(_DOCUMENT.fullmatch(name))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$"))


def _modified(system: fs.FileSystem, info: fs.FileInfo) -> int:
    """A stamp that any rewrite changes, or 0 if there is none."""
    if system.type_name == "local":
        # A copy can keep the old time of modification, but not the time of change.
        return max(info.mtime_ns or 0, Path(info.path).stat().st_ctime_ns)
    # Object stores count whole seconds, so a fresh object could yet change under the same stamp.
    return info.mtime_ns if info.mtime_ns and time.time_ns() - info.mtime_ns > 2e9 else 0


def partitions(location: str) -> dict[str, str]:
    """The keys and values of folders named key=value. A null value is empty."""
    folders = resolve(location)[1].split("/")[:-1] if "=" in location else []
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def find_duplicates(files: Sequence[InputFile], context: Mapping[str, Hashable]) -> dict[str, str]:
    """Each file that has the content and the context of an earlier one, and that one."""
    tests: list[Callable[[InputFile], Hashable]] = [
        lambda file: (file.size, context[file.path]),
        lambda file: _digest(file.path, _BLOCK_BYTES),
        lambda file: file.size > _BLOCK_BYTES and _digest(file.path, file.size),
    ]
    groups = [list(files)]
    for test in tests:
        alike, doubtful = defaultdict(list), [file for group in groups for file in group]
        results = map_threads(test, doubtful, readers(doubtful[0].path if doubtful else ""))
        for number, group in enumerate(groups):
            for file in group:
                alike[number, next(results)].append(file)
        groups = [group for group in alike.values() if len(group) > 1]
    return {copy.path: first.path for first, *copies in groups for copy in copies}


def _digest(location: str, size: int) -> bytes:
    digest = hashlib.sha256()
    with blaming(location), open_file(location) as file:
        while size > 0 and (block := file.read(min(size, 128 * _BLOCK_BYTES))):
            digest.update(block)
            size -= len(block)
    return digest.digest()


def _expand(system: fs.FileSystem, path: str) -> Iterator[fs.FileInfo]:
    """A path that exists is taken as it is, so names may hold brackets."""
    root, pattern = path, list[str]()
    while (info := system.get_file_info(root)).type == fs.FileType.NotFound:
        if not _WILDCARD.search(root):
            return iter(())
        root, name = posixpath.split(root)
        pattern.insert(0, name)
    if info.size == 0 and system.type_name != "local":  # Some tools mark a folder in this way.
        info = fs.FileInfo(root, fs.FileType.Directory)
    return _walk(system, info, pattern)


def _walk(system: fs.FileSystem, info: fs.FileInfo, pattern: list[str]) -> Iterator[fs.FileInfo]:
    """The files at or below whatever the parts of a glob match."""
    if info.type != fs.FileType.Directory:
        if info.is_file and pattern in ([], ["**"]):
            yield info
        return
    part, *rest = pattern or ["*"]
    if part == "**" and rest:
        yield from _walk(system, info, rest)
    for child in system.get_file_info(fs.FileSelector(info.path)):
        name = child.base_name
        if child.path.rstrip("/") == info.path:
            raise ConfigError(f"Keys under {info.path} hold //, so cannot be read. Rename them.")
        if name in ("_delta_log", ".hoodie"):
            raise ConfigError(
                f"{info.path} is a Delta or Hudi table, whose files include deleted and replaced "
                "rows. Export it as plain Parquet."
            )
        hidden = is_hidden(name) and name[0] != part[0]
        if not hidden and fnmatchcase(name, part):
            yield from _walk(system, child, pattern if part == "**" else rest)


def _locate(name: str, location: str, path: str) -> str:
    """The path or URI of a file that was found by resolving `location` to `path`."""
    if "://" not in location:
        return name
    if name == path:
        return location
    folder, mark, options = location.partition("?")
    folder, path = folder.rstrip("/"), path.rstrip("/")
    while not name.startswith(path + "/"):
        folder, path = folder.rpartition("/")[0], path.rpartition("/")[0]
    return join(folder + mark + options, quote(name[len(path) + 1 :], safe="/="))
