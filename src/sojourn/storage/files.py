"""Files by path or URI."""

import json
import os
import posixpath
import uuid
from contextlib import suppress
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs
from pydantic import BaseModel, ValidationError

from sojourn.core.errors import DataError

Record = TypeVar("Record", bound=BaseModel)

_LOCAL = fs.LocalFileSystem()


def resolve(location: str) -> tuple[fs.FileSystem, str]:
    """The file system of a path or URI, and the path within it."""
    if "://" in location:
        return fs.FileSystem.from_uri(location)
    return _LOCAL, os.path.abspath(location)  # noqa: PTH100


def join(location: str, *names: str) -> str:
    """A place inside a folder. A URI keeps its options at the end."""
    folder, mark, options = location.partition("?") if "://" in location else (location, "", "")
    return posixpath.join(folder, *names) + mark + options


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


def copy_folder(source: str, target: str) -> None:
    for name in list_folder(source):
        with open_file(join(source, name)) as original, create_file(join(target, name)) as copy:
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
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {location} as JSON: {error}") from None


def read_record(location: str, kind: type[Record]) -> Record:
    """One of our own JSON files. Its `version` field says which formats this release reads."""
    try:
        return kind.model_validate(read_json(location))
    except ValidationError as error:
        problem = error.errors()[0]
        cure = "Upgrade sojourn" if problem["loc"][-1:] == ("version",) else "Run the job again"
        place = ".".join(map(str, problem["loc"]))
        raise DataError(f"Cannot use {location}: {place}: {problem['msg']}. {cure}.") from None
