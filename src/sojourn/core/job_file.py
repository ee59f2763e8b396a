"""Reading a job from TOML or a mapping, and wording what is wrong with it."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from pydantic import (
    ValidationError,
)

from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.core.sections import OtherVariable, Section

JobLike = Job | Mapping[str, Any] | str | PathLike[str]


def load_job(job: JobLike) -> Job:
    """Check a job. Its relative paths start at its file, or else at the working directory."""
    if isinstance(job, Job):
        return job
    name, folder = "The job", Path.cwd()
    if not isinstance(job, Mapping):
        name, folder = str(job), Path(job).absolute().parent
        try:
            job = tomllib.loads(Path(job).read_text("utf-8-sig"))
        except OSError as error:
            raise ConfigError(f"Cannot read the job file {name}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{name} is not a TOML file in UTF-8: {error}.") from None
    try:
        sections = {key: _anchored(value, folder) for key, value in job.items()}
        if isinstance(variables := job.get("variables"), Mapping):
            sections["variables"] = {key: _anchored(it, folder) for key, it in variables.items()}
        return Job.model_validate(sections)
    except ValidationError as error:
        raise ConfigError(f"{name}: {_explain(error)}") from None


def section_type(name: str) -> type[Section]:
    annotation: Any = Job.model_fields[name].annotation
    return OtherVariable if name == "variables" else (get_args(annotation) or [annotation])[0]


def _anchored(section: Any, folder: Path) -> Any:
    if not isinstance(section, Mapping):
        return section
    path = section.get("path")
    if not path or not isinstance(path, str | PathLike) or "://" in str(path):
        return section
    return {**section, "path": str(folder / os.path.expanduser(path))}  # noqa: PTH111 # It never raises.


def _explain(error: ValidationError) -> str:
    """One sentence per key, although pydantic reports each alternative of a union."""
    sentences: dict[str, str] = {}
    for problem in error.errors():
        nested = problem["loc"][:1] == ("variables",) and len(problem["loc"]) > 1
        place = [str(part) for part in problem["loc"][: 2 + nested]]
        key = (
            ".".join([f"[{'.'.join(place[: 1 + nested])}]", *place[1 + nested :]]) if place else ""
        )
        if problem["type"] == "extra_forbidden":
            owner = section_type(place[0]) if place[1:] else Job
            close = difflib.get_close_matches(place[-1].lower(), owner.model_fields, n=1)
            cure = f"Did you mean {close[0]}?" if close else f"Use {', '.join(owner.model_fields)}."
            sentence = f"{key} is not known. {cure}"
        elif problem["type"] == "missing":
            sentence = f"{key} is missing. Add it."
        elif problem["type"] == "value_error":
            sentence = f"{key} {problem['ctx']['error']}.".lstrip()
        else:
            wanted = problem["msg"].replace("Input should", "it should")
            sentence = f"{key} is {problem['input']!r}, but {wanted}."
        sentences.setdefault(key, sentence)
    return " ".join(sentences.values())
