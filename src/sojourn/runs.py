"""`Run`: what the verbs return, and the way into all that a job's stages have written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.statistics import Statistics
from sojourn.core.time import Clock
from sojourn.sessions.snapshot import Snapshot
from sojourn.storage import files
from sojourn.storage.manifest import Latest, Manifest, Stage, missing_stage
from sojourn.storage.summary import Summary, Users, read_summary
from sojourn.storage.tables import read_table, statistics_table

if TYPE_CHECKING:
    from sojourn.models.fitted import FittedModel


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
        """The folder of the history, the statistics and the model."""
        return files.join(self.output, self.manifest.work)

    @property
    def folder(self) -> str:
        """Where the forecast is."""
        self.require("forecast")
        return files.join(self.output, str(self.manifest.run))

    @property
    def summary(self) -> Summary:
        """The totals over the summarized users, and the way to read those users."""
        return _RunSummary(**dict(read_summary(self.work)), job=self.job)

    @property
    def snapshot(self) -> Snapshot:
        """The users as they stood at `as_of`."""
        return Snapshot.of(self.work, self.job, self.summary.window)

    @property
    def statistics(self) -> Statistics:
        """Of all users, in memory, in the order of the table `statistics`."""
        return Statistics.concatenate([load() for load in self.summary.loaders()])

    @property
    def model(self) -> "FittedModel":
        """The fitted model, with the width of its intervals."""
        from sojourn.storage.model_file import read_model

        self.require("fit")
        folder = self.folder if self.manifest.run else self.work
        return read_model(files.join(folder, "model.json"), Clock.of(self.job))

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
            summary = read_summary(self.work)
            return pa.concat_tables(
                statistics_table(users, summary) for users in summary.read_users()
            )
        if name not in self.tables:
            raise ConfigError(f"There is no table {name!r}. Choose from {', '.join(self.tables)}.")
        return read_table(self.tables_folder, name)

    def require(self, stage: Stage) -> None:
        """Raise ConfigError unless that stage is done."""
        if stage not in self.manifest.stages:
            raise missing_stage(stage, self.manifest.requested_as_of)

    def with_manifest(self, **changes: Any) -> Self:
        return replace(self, manifest=self.manifest.model_copy(update=changes))


class _RunSummary(Summary, frozen=True):
    """A summary that knows its job, and so can give users with all that any family needs."""

    job: Job

    def read_users(self, buckets: Iterable[int] | None = None) -> Iterator[Users]:
        snapshot = Snapshot.of(self.folder, self.job, self.window)
        for bucket in range(snapshot.buckets) if buckets is None else buckets:
            yield from snapshot.users(bucket)


def read_run(output: str, location: str) -> Run | None:
    """The run whose manifest is at `location`, if there is one."""
    return Run(output, files.read_record(location, Manifest)) if files.exists(location) else None


def write_latest(run: Run) -> None:
    """Make this the run that readers see."""
    latest = Latest(run=str(run.manifest.run), as_of=run.manifest.as_of)
    files.write_text(files.join(run.output, "latest.json"), latest.model_dump_json(indent=2) + "\n")


def read_latest(output: str) -> Run | None:
    """The run that was published last, if any was."""
    location = files.join(output, "latest.json")
    if not files.exists(location):
        return None
    folder = files.read_record(location, Latest).run
    if run := read_run(output, files.join(output, folder, "manifest.json")):
        return run
    raise DataError(f"{location} names {folder}, which is gone. Delete it and run the job again.")
