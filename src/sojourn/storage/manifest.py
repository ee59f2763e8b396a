"""The layout of the output folder, and the records that describe a run in it.

latest.json          names the published run
runs/NAME/           a forecast, which never changes once it is written
work/NAME/           a history, its statistics and the model fitted to them
work/KEY.json        the manifest of the stages done so far for one requested as_of
"""

import hashlib
import uuid
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from sojourn.core.config import Job
from sojourn.core.errors import ConfigError
from sojourn.storage import files
from sojourn.storage.summary import RowCounts

Stage = Literal["summarize", "fit", "forecast", "publish"]


class SourceStamp(BaseModel, frozen=True):
    """An input file, as it was when the run read it."""

    path: str
    size: int
    modified_ns: int | None


class StageRecord(BaseModel, frozen=True):
    """How long a finished stage took, and what it had to tell the user."""

    seconds: float
    notes: list[str]


class Manifest(BaseModel, frozen=True):
    """manifest.json: the job, what was read for it, and the stages that are done."""

    version: Literal[1] = 1
    sojourn: str
    libraries: dict[str, str]
    job: Job
    requested_as_of: str | None
    as_of: str
    sources: list[SourceStamp]
    files_read: int
    """How many of the sources were new or changed."""
    rows: RowCounts
    other_rows: dict[str, RowCounts]
    """Of the job's other tables. Those of users with no events are ignored."""
    users: int
    states: tuple[str, ...]
    work: str
    """The work folder, from the output folder."""
    run: str | None = None
    """Likewise the forecast's folder, once there is one."""
    stages: dict[Stage, StageRecord] = {}

    @property
    def notes(self) -> list[str]:
        return [note for stage in self.stages.values() for note in stage.notes]


class Latest(BaseModel, frozen=True):
    """latest.json: the published run's folder, from the output folder."""

    version: Literal[1] = 1
    run: str
    as_of: str


def missing_stage(stage: Stage, as_of: str | None) -> ConfigError:
    """The error for a stage that was asked for before the one that it needs."""
    when = f" with as_of {as_of}" if as_of else ""
    return ConfigError(f"This job has no up-to-date result of `{stage}`{when}. Run that first.")


def new_folder(parent: str) -> str:
    """A name that sorts by time and that no other run has."""
    return f"{parent}/{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{uuid.uuid4().hex[:8]}"


def progress_file(output: str, requested_as_of: str | None) -> str:
    """Where stages that run apart find the manifest of those before them."""
    key = hashlib.sha256((requested_as_of or "").encode()).hexdigest()[:16]
    return files.join(output, "work", f"{key}.json")


def write_manifest(location: str, manifest: Manifest) -> None:
    # A runner's options may hold its credentials.
    text = manifest.model_dump_json(indent=2, exclude={"job": {"engine": {"beam"}}})
    files.write_text(location, text + "\n")
