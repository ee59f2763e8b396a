"""Files by path or URI."""

import json
import os
import posixpath
import uuid
from collections.abc import Callable
from contextlib import suppress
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


def resolve(location: str) -> tuple[fs.FileSystem, str]:
    """The file system of a path or URI, and the path within it."""
    if "://" in location:
        scheme, bucket, path, options, _ = urlsplit(location)
        if scheme == "file":
            return _LOCAL, unquote(path)
        return _remote(scheme, bucket, options), unquote(bucket + path).rstrip("/")
    return _LOCAL, os.path.abspath(location)  # noqa: PTH100


@cache
def _remote(scheme: str, bucket: str, options: str) -> fs.FileSystem:
    """Kept, since each new one opens its own connections and looks for credentials again."""
    try:
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}?{options}")[0]
    except ValueError as error:
        raise ConfigError(f"Cannot use {scheme}://{bucket}: {error}. Correct the URI.") from None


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
    """The names in a folder, sorted; none if it is absent."""
    system, path = resolve(location)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return sorted(info.base_name for info in found)


def open_file(location: str) -> pa.NativeFile:
    system, path = resolve(location)
    return system.open_input_file(path)


def create_file(location: str) -> pa.NativeFile:
    system, path = resolve(location)
    if system is _LOCAL:  # Object stores have no folders.
        system.create_dir(posixpath.dirname(path))
    return system.open_output_stream(path, compression=None)


def remove_folder(location: str) -> None:
    system, path = resolve(location)
    with suppress(FileNotFoundError):
        system.delete_dir(path)


def remove_file(location: str) -> None:
    system, path = resolve(location)
    with suppress(FileNotFoundError):
        system.delete_file(path)


def remove_matching(location: str, chosen: Callable[[str], bool]) -> None:
    """Remove the files whose paths in a folder are chosen, and the folders left empty."""
    system, path = resolve(location)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    left = [it.path for it in found if it.is_file and not chosen(it.path[len(path) + 1 :])]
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
    """Readers see the old content or the new, never a part."""
    system, path = resolve(location)
    # An object appears only when it is complete; a local file needs a rename for that.
    draft = f"{path}.{uuid.uuid4().hex}.tmp" if system.type_name == "local" else location
    with create_file(draft) as file:
        file.write(text.encode())
    if draft != location:
        system.move(draft, path)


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
