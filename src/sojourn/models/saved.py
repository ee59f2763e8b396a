"""Checking a saved model, which may come from another version or have been edited."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sojourn.core.errors import DataError

Saved = TypeVar("Saved", bound=BaseModel)


def parse_saved(kind: type[Saved], content: Any, expected: int) -> Saved:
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
    """JSON can spell half a character, which could not be written out again."""
    try:
        json.dumps(content, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise damaged(f"{error.object[error.start]!r} is not a character") from None


def damaged(reason: str, *place: str | int) -> DataError:
    where = ".".join(map(str, place)) + ": " * bool(place)
    return DataError(f"The saved model is damaged ({where}{reason}). Fit it again.")
