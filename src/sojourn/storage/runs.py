"""The output folder.

latest.json          names the published run
runs/NAME/           a forecast, which never changes once it is written
work/NAME/           a history, its statistics and the model fitted to them
work/KEY.json        the manifest of the stages done so far for one requested as_of
"""

import hashlib
import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Self

import pyarrow as pa
from pydantic import BaseModel

from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.statistics import Statistics
from sojourn.storage import files
from sojourn.storage.summary import RowCounts, Summary, read_summary
from sojourn.storage.tables import read_table, statistics_table

if TYPE_CHECKING:
    from sojourn.models.fitted import Fitted
    from sojourn.models.forecaster import Forecaster

Stage = Literal["summarize", "fit", "forecast", "publish"]


class SourceStamp(BaseModel, frozen=True):
    path: str
    size: int
    modified_ns: int | None


class StageRecord(BaseModel, frozen=True):
    seconds: float
    notes: list[str]


class Manifest(BaseModel, frozen=True):
    version: Literal[1] = 1
    sojourn: str
    libraries: dict[str, str]
    job: Job
    requested_as_of: str | None
    as_of: str
    sources: list[SourceStamp]
    files_read: int
    """Of those, the new and changed ones."""
    rows: RowCounts
    other_rows: dict[str, RowCounts]
    """Of the job's other tables. Those of users with no events are ignored."""
    users: int
    states: tuple[str, ...]
    work: str
    run: str | None = None
    stages: dict[Stage, StageRecord] = {}

    @property
    def notes(self) -> list[str]:
        return [note for stage in self.stages.values() for note in stage.notes]


class Latest(BaseModel, frozen=True):
    version: Literal[1] = 1
    run: str
    as_of: str


@dataclass(frozen=True)
class Run:
    """A job, as far as its stages have taken it."""

    output: str
    manifest: Manifest
    scratch: Any = field(default=None, repr=False)
    """The temporary folder of a job with no output path, which lasts as long as this object."""

    def __repr__(self) -> str:
        manifest = self.manifest
        done = ", ".join(manifest.stages)
        return f"<Run as of {manifest.as_of}: {manifest.users:,} users; done: {done}>"

    @property
    def job(self) -> Job:
        return self.manifest.job

    @property
    def work(self) -> str:
        return files.join(self.output, self.manifest.work)

    @property
    def folder(self) -> str:
        """Where the forecast is."""
        self.require("forecast")
        return files.join(self.output, str(self.manifest.run))

    @property
    def summary(self) -> Summary:
        return read_summary(self.work)

    @property
    def statistics(self) -> Statistics:
        """Of all users, in memory, in the order of the table `statistics`."""
        return Statistics.concatenate([load() for load in self.summary.loaders()])

    @property
    def fitted(self) -> "Fitted":
        from sojourn.storage.model_file import read_model

        self.require("fit")
        folder = self.folder if self.manifest.run else self.work
        return read_model(files.join(folder, "model.json"), self.job)

    @property
    def model(self) -> "Forecaster":
        return self.fitted.model

    @property
    def tables(self) -> list[str]:
        """The names of those written so far."""
        found = files.list_folder(self.tables_folder)
        return [name for name in found if "." not in name]

    @property
    def tables_folder(self) -> str:
        return self.folder if self.manifest.run else files.join(self.work, "tables")

    def table(self, name: str) -> pa.Table:
        """One of `tables`, or `statistics`: a wide row per user."""
        if name == "statistics":
            summary = self.summary
            return pa.concat_tables(statistics_table(it, summary) for it in summary.read_users())
        if name not in self.tables:
            raise ConfigError(f"There is no table {name!r}. Choose from {', '.join(self.tables)}.")
        return read_table(self.tables_folder, name)

    def require(self, stage: Stage) -> None:
        if stage not in self.manifest.stages:
            raise missing_stage(stage, self.manifest.requested_as_of)

    def with_manifest(self, **changes: Any) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update=changes))


def missing_stage(stage: Stage, as_of: str | None) -> ConfigError:
    when = f" with as_of {as_of}" if as_of else ""
    return ConfigError(f"This job has no up-to-date result of `{stage}`{when}. Run that first.")


def new_folder(parent: str) -> str:
    """A name that sorts by time and that no other run has."""
    return f"{parent}/{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}-{uuid.uuid4().hex[:8]}"


def progress_file(output: str, requested_as_of: str | None) -> str:
    key = hashlib.sha256((requested_as_of or "").encode()).hexdigest()[:16]
    return files.join(output, "work", f"{key}.json")


def write_manifest(location: str, manifest: Manifest) -> None:
    # A runner's options may hold its credentials.
    text = manifest.model_dump_json(indent=2, exclude={"job": {"engine": {"beam"}}})
    files.write_text(location, text + "\n")


def read_run(output: str, location: str) -> Run | None:
    return Run(output, files.read_record(location, Manifest)) if files.exists(location) else None


def write_latest(run: Run) -> None:
    latest = Latest(run=str(run.manifest.run), as_of=run.manifest.as_of)
    files.write_text(files.join(run.output, "latest.json"), latest.model_dump_json(indent=2) + "\n")


def read_latest(output: str) -> Run | None:
    location = files.join(output, "latest.json")
    if not files.exists(location):
        return None
    folder = files.read_record(location, Latest).run
    if run := read_run(output, files.join(output, folder, "manifest.json")):
        return run
    raise DataError(f"{location} names {folder}, which is gone. Delete it and run the job again.")
