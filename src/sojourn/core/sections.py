"""The sections of a job, each checked alone."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from sojourn.core.limits import MAX_BUCKETS, MAX_COHORT_SIZE, MAX_HORIZON, MAX_SEGMENTS

CalendarPeriod = Literal["day", "week", "month", "quarter", "year"]
Name = Annotated[str, Field(min_length=1)]
Identifier = Annotated[str, Field(pattern=r"^\w+$")]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Span = Positive | str
Count = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Moment = Annotated[str, BeforeValidator(str)]
Cell = str | bool | int
Names = Annotated[tuple[Name, ...], BeforeValidator(lambda it: [it] if isinstance(it, str) else it)]
Conditions = dict[Name, Name | tuple[Name, ...]]
"""For some variables, the states that each may be in."""

# Columns that travel with features, under names that no file's column has.
END, AMOUNT, EVENT_ID, TO, STATUS = PAYLOAD = "\tend", "\tamount", "\tid", "\tto", "\tstatus"

SEQUENTIAL = ("drift", "renewal")
"""The families that learn from sequences, and so are fitted to a bounded sample of users."""

PERIODS_PER_YEAR = {"day": 365.25, "week": 365.25 / 7, "month": 12, "quarter": 4, "year": 1}
DAYS_PER_UNIT = {"s": 1 / 86400, "m": 1 / 1440, "h": 1 / 24, "d": 1.0, "w": 7.0}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _without_password(path: str) -> str:
    if "\0" in path:
        raise ValueError("holds a NUL. In a path, write each backslash twice")
    if re.match(r"\w+://[^/@]*:[^@]*@|(.*[?& ])?(\w*password|sig) ?=", path):
        raise ValueError("holds a password, which runs would record. Put it in the environment")
    return path


Location = Annotated[Name, AfterValidator(_without_password)]


class Table(Section):
    """Rows about users, in files."""

    path: Location | None = None
    database: Location | None = None
    query: Name | None = None
    user: Name
    time: Name | None = None
    state: Name | None = None
    event: Name | None = None
    timezone: str = "UTC"
    time_format: Name | None = None
    encoding: str = "utf-8"
    sheet: Names = ()
    where: dict[Name, Cell | tuple[Cell, ...]] = {}

    @property
    def section(self) -> str:
        """Its name in the job."""
        raise NotImplementedError

    @property
    def sparse(self) -> bool:
        """Whether rows with no state are about other variables, and so are no fault."""
        return False

    @property
    def payload(self) -> dict[str, str]:
        """The columns of a row that are not features, by their names in the history."""
        return {}

    @property
    def dated(self) -> str:
        """The column that shows how times are written, or "" if there is none."""
        return self.time or self.payload.get(END, "")

    @property
    def numeric(self) -> bool:
        """Whether time is a plain number rather than a point in the calendar."""
        return self.time_format == "number"

    @property
    def label(self) -> str | None:
        """The column that says what happened, if there is one."""
        return self.state or self.event

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.database) != bool(self.query) or (self.path and self.query):
            raise ValueError("needs either a path, or a database and a query")
        return self

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError('must name a time zone, such as "America/New_York"') from None
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError('must name a text encoding, such as "cp1252" or "utf-16"') from None
        return name


class Input(Table):
    time: Name
    end: Name | None = None
    to: Name | None = None
    status: Name | None = None
    censored: Names = ("cens", "censor", "censored", "NA", "NULL")
    surviving: Name | None = None
    cohort_size: Annotated[int, Field(ge=1, le=MAX_COHORT_SIZE)] | None = None
    amount: Name | None = None
    amount_per: Literal["row", "period"] | None = None
    event_id: Name | None = None
    outages: tuple[tuple[Moment, Moment], ...] = ()
    follow_up: Literal["as_of", "last_event"] = "as_of"

    @property
    def section(self) -> str:
        return "input"

    @property
    def payload(self) -> dict[str, str]:
        columns = {END: self.end, AMOUNT: self.amount, EVENT_ID: self.amount and self.event_id}
        columns |= {TO: self.to, STATUS: self.status}
        return {name: column for name, column in columns.items() if column}

    @property
    def spells(self) -> bool:
        """Whether a user is inactive once a row has ended, rather than in its `to`."""
        return bool(self.end and not self.to)

    @model_validator(mode="before")
    @classmethod
    def _moves_end_follow_up(cls, keys: Any) -> Any:
        moves = isinstance(keys, Mapping) and keys.get("to")
        return {"follow_up": "last_event", **keys} if moves else keys

    @model_validator(mode="after")
    def _shape_is_clear(self) -> Self:
        if self.to and (self.amount or not (self.state and self.end)):
            raise ValueError("has `to`, so it needs state (moved from) and end, and no amount")
        if self.status and not self.to:
            raise ValueError("has a status, which is for rows with `to`. For states, write state")
        if self.cohort_size and not self.surviving:
            raise ValueError("has a cohort_size, which is for a survival table. Give surviving")
        if self.end and self.event:
            raise ValueError("has an end, so its rows are spells. Give state rather than event")
        if self.end and self.amount and not self.amount_per:
            raise ValueError(
                'needs amount_per: "row" if an amount is all that a spell brings in, '
                'or "period" if it is a price per period'
            )
        if self.amount_per == "period" and not self.end:
            raise ValueError('has amount_per = "period", which needs spells. Give end')
        return self


class NetworkInput(Input):
    """The rows of one of a network's variables."""

    name: str

    @property
    def section(self) -> str:
        return self.name

    @property
    def sparse(self) -> bool:
        return True


class UsersTable(Table):
    """What is known of each user. With `time`, a row holds from then on."""

    state: None = None
    event: None = None
    signup: Name | None = None
    features: tuple[Name, ...] = ()

    @property
    def section(self) -> str:
        return "users"

    @property
    def payload(self) -> dict[str, str]:
        return {END: self.signup} if self.signup else {}


class States(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    order: tuple[Name, ...] | None = None
    allowed: dict[Name, tuple[Name, ...]] | None = None
    enter: dict[Name, Name] = {}
    activity: tuple[Name, ...] | None = None
    active: Name = "active"
    inactive: Name = "inactive"
    timeout: Span | None = None
    timeout_from: tuple[Name, ...] | None = None
    initial: Name | None = None
    observed: Literal["always", "visits"] = "always"
    timed: tuple[Name, ...] = ()
    parents: tuple[Name, ...] | None = None


class MainStates(States):
    name: Identifier = "state"
    join: dict[Name, Conditions] = {}


class OtherVariable(States):
    """Its rows are those of `[input]`, with any of these keys changed."""

    path: Location | None = None
    user: Name | None = None
    time: Name | None = None
    state: Name | None = None
    event: Name | None = None
    end: Name | None = None
    time_format: Name | None = None
    encoding: Name | None = None
    sheet: Names | None = None
    where: dict[Name, Cell | tuple[Cell, ...]] | None = None


class ModelOptions(Section):
    period: CalendarPeriod | Literal["continuous"] | Positive
    family: Literal["auto", "markov", "dirichlet", "mixture", "drift", "renewal"] = "auto"
    segments: Annotated[int, Field(ge=1, le=MAX_SEGMENTS)] | Literal["auto"] = 1
    features: tuple[Name, ...] = ()
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    refit_every: Annotated[int, Field(ge=1)] | None = None

    @property
    def continuous(self) -> bool:
        return self.period == "continuous"


class ForecastOptions(Section):
    horizon: Span | Annotated[tuple[Span, ...], Field(min_length=1, max_length=MAX_HORIZON)]
    user_horizons: Annotated[tuple[Span, ...], Field(min_length=1)] | None = None
    tolerance: Annotated[float, Field(ge=5e-4, le=0.1)] = 0.004
    reach: tuple[Name, ...] = ()
    time_in_state: bool = False
    rates: bool = False
    past: bool = True
    signups: Count | tuple[Count, ...] | None = None
    split: Name | None = None
    draws: Annotated[int, Field(ge=8, le=100_000)] = 64
    combinations: dict[Identifier, Conditions] = {}
    lost: tuple[Name, ...] | None = None
    value: dict[Name, Annotated[float, Field(allow_inf_nan=False)]] = {}
    discount: Annotated[float, Field(ge=0, le=10)] = 0.1
    lifetime: Annotated[int, Field(ge=1, le=MAX_HORIZON)] | None = None


class Output(Section):
    path: Location | None = None
    keep: Annotated[int, Field(ge=2)] = 30
    database: Location | None = None
    table_prefix: Annotated[str, Field(max_length=30)] = "sojourn_"


class Gates(Section):
    stale: bool = True
    volume: Annotated[float, Field(ge=0, le=1)] = 0.25
    rejects: Annotated[float, Field(ge=0, le=1)] = 0.05


class Engine(Section):
    scheduler: Location | None = None
    beam: tuple[str, ...] = ()
    shards: Annotated[int, Field(ge=1, le=MAX_BUCKETS)] | None = None
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    buckets: Annotated[int, Field(ge=1, le=MAX_BUCKETS)] | None = None

    @field_validator("buckets")
    @classmethod
    def _power_of_two(cls, buckets: int | None) -> int | None:
        if buckets and buckets.bit_count() != 1:
            raise ValueError("must be a power of two")
        return buckets
