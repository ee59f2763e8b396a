"""Guesses, and the job file that they make."""

import json
from dataclasses import dataclass
from typing import Any

_SECTIONS = {"period": "model", "horizon": "forecast"}
_REASON_COLUMN = 34


@dataclass(frozen=True)
class Guess:
    key: str
    value: Any
    reason: str
    used: bool = True
    """If not, the job file has it as a comment."""

    def __str__(self) -> str:
        setting = f"{'' if self.used else '# '}{self.key} = {_toml(self.value)}"
        return (
            f"{setting:{_REASON_COLUMN}}  # {_printable(self.reason)}" if self.reason else setting
        )


@dataclass(frozen=True)
class Draft:
    path: str
    """Of the job file."""
    guesses: tuple[Guess, ...]
    output: str

    @property
    def text(self) -> str:
        lines = [
            "# `sojourn check` shows how this job reads the data, and `sojourn run` forecasts."
        ]
        for section in ("input", "model", "forecast"):
            own = [it for it in self.guesses if _SECTIONS.get(it.key, "input") == section]
            lines += ["", f"[{section}]", *map(str, sorted(own, key=lambda it: not it.used))]
        return "\n".join([*lines, "", "[output]", str(Guess("path", self.output, "")), ""])


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(it)}" for key, it in value.items()) + " }"
    return _printable(json.dumps(value, ensure_ascii=False))


def _printable(text: str) -> str:
    return "".join(it if it.isprintable() else f"\\U{ord(it):08x}" for it in text)
