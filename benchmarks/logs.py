"""Large synthetic logs, written once and kept in benchmarks/data."""

from dataclasses import astuple, dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from measure import DATA

STATES = ["free", "paid", "paused", *(f"tier{number:02}" for number in range(14))]
AS_OF = "2024-12-30"
FILE_ROWS = 5_000_000


@dataclass(frozen=True)
class Log:
    """Files of `user`, `time` and `state`, up to AS_OF.

    Users' rates are gamma distributed, and no two events share an instant.
    """

    events: int
    per_user: int = 20
    format: str = "parquet"
    """Or csv, csv.gz or jsonl."""
    files: int = 0
    """By default, as many as hold FILE_ROWS each."""
    ids: str = "int"
    shuffled: bool = False
    heavy: bool = False
    """Whether ten users make half of the events."""
    days: int = 364
    states: int = 3

    @property
    def users(self):
        return self.events // self.per_user

    @property
    def folder(self):
        folder = DATA / "-".join(map(str, ["log", *astuple(self)]))
        if not (folder / "_SUCCESS").exists():
            folder.mkdir(parents=True, exist_ok=True)
            (self._write if self.format == "parquet" else self._convert)(folder)
            (folder / "_SUCCESS").touch()
        return folder

    def _write(self, folder):
        random, users, events = np.random.default_rng(0), self.users, self.events
        rates = random.gamma(1.0, size=users)
        rates[:10] += self.heavy * users / 10
        weights, names = np.cumsum(rates), pa.array(random.permutation(users) + 1_000_000)
        if self.ids == "uuid":
            digits = random.bytes(16 * users).hex()
            cuts = (0, 8), (8, 12), (12, 16), (16, 20), (20, 32)
            names = pa.array(
                "-".join(digits[at + a : at + b] for a, b in cuts)
                for at in range(0, len(digits), 32)
            )
        stop = np.datetime64(AS_OF, "us").astype(np.int64)
        start = stop - self.days * 86_400_000_000
        tick, parts = (stop - start) // events, self.files or -(-events // FILE_ROWS)
        shares = np.array([0.6, 0.3, 0.1, *[0.1] * 14])[: self.states]
        for part in range(parts):
            slot = np.arange(part * events // parts, (part + 1) * events // parts)
            if self.shuffled:
                slot = random.permutation(np.arange(part, events, parts))
            size = len(slot)
            table = {
                "user": names.take(np.searchsorted(weights, weights[-1] * random.random(size))),
                "time": (start + slot * tick + random.integers(tick, size=size)).view("M8[us]"),
                "state": pa.array(STATES).take(
                    random.choice(len(shares), size, p=shares / sum(shares))
                ),
            }
            pq.write_table(pa.table(table), folder / f"part-{part:04}.parquet")

    def _convert(self, folder):
        import duckdb

        options = "FORMAT json" if self.format == "jsonl" else "FORMAT csv"
        for part in replace(self, format="parquet").folder.glob("part-*"):
            duckdb.execute(
                f"COPY (FROM '{part}') TO '{folder / part.stem}.{self.format}' ({options})"
            )


def write_job(log, model='period = "week"', source="", horizon=13, more=""):
    """A job file for a `Log`, which publishes to benchmarks/data/out."""
    job = DATA / "job.toml"
    job.write_text(
        f'[input]\npath = "{log.folder.name}"\nuser = "user"\ntime = "time"\n{source}\n'
        f'[model]\n{model}\n[output]\npath = "out"\n[forecast]\nhorizon = {horizon}\n{more}\n'
    )
    return job
