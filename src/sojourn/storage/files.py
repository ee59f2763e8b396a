"""Files by path or URI."""

import errno
import json
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs
from pydantic import BaseModel, ValidationError

from sojourn.core.errors import ConfigError, DataError

Record = TypeVar("Record", bound=BaseModel)

_LOCAL = fs.LocalFileSystem()
_DRAFT = re.compile(r"(.*(/|\.json|\.html))?\.[0-9a-f]{32}\.tmp")
_LASTING = "ENOENT", "ENOTDIR", "EISDIR", "ENAMETOOLONG", "ELOOP", "EACCES", "EPERM", "EINVAL"
# pyarrow gives S3's reason only as text, in an OSError like the one for a damaged file.
_S3_OUTAGE = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE"
    r"|REQUEST_TIMEOUT|UNKNOWN \(HTTP status (408|429|5\d\d))"
)


def resolve(location: str) -> tuple[fs.FileSystem, str]:
    """The file system of a path or URI, and the path within it."""
    if "://" in location:
        scheme, bucket, path, options, _ = urlsplit(location, allow_fragments=False)
        if scheme == "file":
            return _LOCAL, unquote(path)
        return _remote(scheme, bucket, options), unquote(bucket + path).rstrip("/")
    return _LOCAL, os.path.abspath(location).replace(os.sep, "/")  # noqa: PTH100


@cache
def _remote(scheme: str, bucket: str, options: str) -> fs.FileSystem:
    """Kept, since each new one opens its own connections and looks for credentials again."""
    try:
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}?{options}")[0]
    except ValueError as error:
        raise ConfigError(f"Cannot use {scheme}://{bucket}: {error}. Correct the URI.") from None


def readers(location: str) -> int:
    """How many threads should look at small files there. An object store is mostly waiting."""
    return 1 if resolve(location)[0] is _LOCAL else 16


def is_transient(error: BaseException) -> bool:
    """Whether the disk, network or store failed. Then no path or file is to blame."""
    if isinstance(error, OSError) and error.errno:
        return errno.errorcode.get(error.errno) not in _LASTING
    return isinstance(error, OSError) and bool(_S3_OUTAGE.search(str(error)))


def join(location: str, *names: str) -> str:
    """A place inside a folder. A URI keeps its options at the end."""
    folder, mark, options = location.partition("?") if "://" in location else (location, "", "")
    return posixpath.join(folder, *names) + mark + options


def parent(location: str) -> str:
    folder, mark, options = location.partition("?") if "://" in location else (location, "", "")
    return posixpath.dirname(folder.rstrip("/")) + mark + options


def name(location: str) -> str:
    return posixpath.basename(resolve(location)[1].rstrip("/"))


def size(location: str) -> int:
    system, path = resolve(location)
    return system.get_file_info(path).size or 0


def exists(location: str) -> bool:
    system, path = resolve(location)
    return system.get_file_info(path).type != fs.FileType.NotFound


def list_folder(location: str) -> list[str]:
    """The names in a folder, sorted; none if it is absent. Drafts and the like are hidden."""
    return sorted(name for name in _names(location) if not name.startswith("."))


def _names(location: str) -> list[str]:
    system, path = resolve(location)
    return [
        it.base_name for it in system.get_file_info(fs.FileSelector(path, allow_not_found=True))
    ]


def open_file(location: str) -> pa.NativeFile:
    system, path = resolve(location)
    return system.open_input_file(path)


@contextmanager
def create_file(location: str) -> Iterator[pa.NativeFile]:
    """The file appears whole or not at all, even if a task and its retry write it at once."""
    system, path = resolve(location)
    # pyarrow cannot abandon an upload: closing or dropping the stream publishes what it holds.
    folder = posixpath.dirname(path) if system is _LOCAL else tempfile.gettempdir()
    draft = Path(folder, f".{uuid.uuid4().hex}.tmp")
    _LOCAL.create_dir(folder)
    try:
        draft.touch(0o666 if system is _LOCAL else 0o600)
        # Appending, since ext4 writes out a truncated file as soon as it is closed.
        with pa.OSFile(str(draft), "ab") as file:
            yield file
        if system is _LOCAL:
            draft.replace(path)
        else:
            with pa.memory_map(str(draft)) as whole, system.open_output_stream(path, None) as out:
                out.write(whole.read_buffer())
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(location: str) -> None:
    """Those that killed writers left in a folder."""
    for draft in filter(_DRAFT.fullmatch, _names(location)):
        remove_file(join(location, draft))


def remove_folder(location: str) -> None:
    system, path = resolve(location)
    with suppress(FileNotFoundError):
        system.delete_dir(path)


def remove_file(location: str) -> None:
    system, path = resolve(location)
    with suppress(FileNotFoundError):
        system.delete_file(path)


def remove_matching(location: str, chosen: Callable[[str], bool]) -> None:
    """Remove the files whose paths in a folder are chosen, drafts, and the folders left empty."""
    system, path = resolve(location)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    left = [it.path for it in found if it.is_file and not chosen(it.path[len(path) + 1 :])]
    left = [file for file in left if not _DRAFT.fullmatch(file)]
    for file in {it.path for it in found if it.is_file}.difference(left):
        system.delete_file(file)
    for folder in sorted([path, *(it.path for it in found if not it.is_file)], reverse=True):
        if not any(file.startswith(folder + "/") for file in left):
            with suppress(FileNotFoundError):
                system.delete_dir(folder)


def flush_folder(location: str) -> None:
    """Make local files outlast a power cut, before a pointer to them is written."""
    system, path = resolve(location)
    if system.type_name == "local":
        for file in filter(Path.is_file, Path(path).rglob("*")):
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())


def copy_folder(source: str, target: str) -> None:
    for file in list_folder(source):
        with open_file(join(source, file)) as original, create_file(join(target, file)) as copy:
            copy.upload(original)


def write_text(location: str, text: str) -> None:
    with create_file(location) as file:
        file.write(text.encode())


def write_json(location: str, content: Any) -> None:
    write_text(location, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(location: str) -> Any:
    try:
        with open_file(location) as file:
            return json.loads(file.read())
    except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError) as error:
        cause = str(error).rstrip(".")
        raise DataError(f"Cannot read {location} as JSON: {cause}. Check the file.") from None


def read_record(location: str, kind: type[Record]) -> Record:
    """One of our own JSON files. Its `version` field says which formats this release reads."""
    try:
        return kind.model_validate(read_json(location))
    except ValidationError as error:
        problem = error.errors()[0]
        cure = "Upgrade sojourn" if problem["loc"][-1:] == ("version",) else "Run the job again"
        place = ".".join(map(str, problem["loc"]))
        raise DataError(f"Cannot use {location}: {place}: {problem['msg']}. {cure}.") from None
