"""What the history of one table holds: the files that were read, and the layers that keep them."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from sojourn.core.config import Job
from sojourn.core.limits import MAX_BUCKETS
from sojourn.core.survey import Survey
from sojourn.storage import files


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Piece(_Record):
    """A stretch of a file that was read at once."""

    split: int
    length: int
    blank: int
    filtered: int
    first: float
    last: float


class Source(_Record):
    """A file. All that is said of the whole table is a sum of these, so one can be withdrawn."""

    path: str
    size: int = 0
    modified_ns: int = 0
    pieces: list[Piece] = []
    days: list[tuple[float, float, float]] = []
    labels: dict[str, float] = {}
    text_features: list[str] = []


class Layer(_Record):
    """The events of some files. It never changes, and later runs share it."""

    folder: str
    """From the folder that holds the work folders."""
    sources: tuple[str, ...]
    labels: tuple[str, ...]
    events: int


class Catalog(_Record):
    version: Literal[1] = 1
    table: str
    settings: str = ""
    """All that decides how a file becomes events. If it changes, everything is read again."""
    convention: dict[str, Any] = {}
    buckets: int
    calendar: bool
    features: tuple[str, ...]
    sources: list[Source] = []
    layers: list[Layer] = []
    """Largest first."""

    @cached_property
    def survey(self) -> Survey:
        parts = [Survey(np.array(it.days).reshape(-1, 3), it.labels) for it in self.sources]
        return Survey.merge(parts, self.calendar)

    @property
    def labels(self) -> dict[str, float]:
        return self.survey.labels

    @cached_property
    def source_codes(self) -> dict[str, int]:
        return {source.path: code for code, source in enumerate(self.sources)}

    @cached_property
    def kinds(self) -> dict[str, str]:
        """Each feature's Arrow type: text, if it is in any file."""
        texts = {name for source in self.sources for name in source.text_features}
        return {name: "string" if name in texts else "double" for name in self.features}


def survey_log(catalogs: Mapping[str, Catalog], job: Job) -> Survey:
    """Of the tables that set the window. One that is joined to the log does not stretch it."""
    names = ["input"] if job.states.join else catalogs.keys() - {"users"}
    surveys = [catalogs[name].survey for name in sorted(names)]
    return Survey.merge(surveys, catalogs["input"].calendar)


def events_in(source: Source) -> int:
    return sum(piece.length for piece in source.pieces)


def write_catalog(folder: str, catalog: Catalog) -> None:
    files.write_text(
        files.join(folder, "catalogs", f"{catalog.table}.json"), catalog.model_dump_json()
    )


def read_catalogs(folder: str) -> dict[str, Catalog]:
    """Of every table of a work folder."""
    names = [it for it in files.list_folder(files.join(folder, "catalogs")) if it.endswith(".json")]
    found = (files.read_record(files.join(folder, "catalogs", name), Catalog) for name in names)
    return {catalog.table: catalog for catalog in found}


def bucket_count(rows: int) -> int:
    """Buckets fit in cache at first, then grow so that spills times buckets stays moderate.

    A small log has several too, since a long forecast is spread over threads by bucket.
    """
    size = max(min(max(rows / 8, 25_000), 400_000), 100 * math.sqrt(rows) * (rows > 1e7))
    return min(MAX_BUCKETS, 1 << max(0, math.ceil(math.log2(max(rows, 1) / size))))
