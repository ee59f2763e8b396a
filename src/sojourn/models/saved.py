"""What every saved model has, and checks on one that is from another version or was edited."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, FiniteFloat, ValidationError

from sojourn.core.errors import DataError
from sojourn.models.interface import Model

FORMAT_VERSION = 1

Saved = TypeVar("Saved", bound=BaseModel)


class Header(BaseModel):
    """The keys written by `header` that every family's loader reads back."""

    log_likelihood: FiniteFloat
    converged: bool
    notes: tuple[str, ...]


def header(model: Model, version: int = FORMAT_VERSION) -> dict[str, Any]:
    """The first keys of model.json. `version` is that of the family's own format."""
    return {
        "format_version": version,
        "family": model.family,
        "log_likelihood": model.log_likelihood,
        "converged": model.converged,
        "notes": list(model.notes),
        "states": list(model.graph.states),
    }


def parse_saved(kind: type[Saved], content: Any, expected: int = FORMAT_VERSION) -> Saved:
    """Validate the content of a model.json as `kind`, if its format version is `expected`.

    Each family numbers its own format, and upgrades an older file before it comes here.
    """
    version = content.get("format_version") if isinstance(content, dict) else None
    if version is None:
        raise DataError("This is not a saved model: it has no format_version. Use a model.json.")
    if version != expected:
        raise DataError(
            f"The model has format version {version!r}, but this sojourn reads {expected}. "
            "Upgrade sojourn, or fit the model again."
        )
    check_text(content)
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise damaged(problem["msg"].removeprefix("Value error, "), *problem["loc"]) from None


def check_text(content: Any) -> None:
    """Refuse lone surrogates, which JSON can spell but which could not be written out again."""
    try:
        json.dumps(content, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise damaged(f"{error.object[error.start]!r} is not a character") from None


def damaged(reason: str, *place: str | int) -> DataError:
    """The error for an invalid saved model. `place` is the path of keys to the bad value."""
    where = ".".join(map(str, place)) + ": " if place else ""
    return DataError(f"The saved model is damaged ({where}{reason}). Fit it again.")
