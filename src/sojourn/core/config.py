"""The job file."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from sojourn.core.errors import ConfigError
from sojourn.core.limits import MAX_BUCKETS, MAX_HORIZON, MAX_SEGMENTS, MAX_VARIABLES

CalendarPeriod = Literal["day", "week", "month", "quarter", "year"]
Name = Annotated[str, Field(min_length=1)]
Identifier = Annotated[str, Field(pattern=r"^\w+$")]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Span = Positive | str
Count = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Moment = Annotated[str, BeforeValidator(str)]
Cell = str | bool | int

# Columns that travel with features, under names that no file's column has.
END, AMOUNT, EVENT_ID = PAYLOAD = "\tend", "\tamount", "\tid"

SEQUENTIAL = ("drift", "renewal")
"""The families that learn from sequences, and so are fitted to a bounded sample of users."""

PERIODS_PER_YEAR = {"day": 365.25, "week": 365.25 / 7, "month": 12, "quarter": 4, "year": 1}
_DAYS_PER_UNIT = {"s": 1 / 86400, "m": 1 / 1440, "h": 1 / 24, "d": 1.0, "w": 7.0}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _without_password(path: str) -> str:
    if re.match(r"\w+://[^/@]*:[^@]*@|(.*[?& ])?password ?=", path):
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
        return {name: column for name, column in columns.items() if column}

    @model_validator(mode="after")
    def _spells_are_clear(self) -> Self:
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


class OtherVariable(States):
    """Its rows are those of `[input]`, with any of these keys changed."""

    path: Location | None = None
    user: Name | None = None
    time: Name | None = None
    state: Name | None = None
    event: Name | None = None
    end: Name | None = None
    time_format: Name | None = None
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
    combinations: dict[Identifier, dict[Name, Name | tuple[Name, ...]]] = {}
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


class Job(Section):
    input: Input
    users: UsersTable | None = None
    states: MainStates = MainStates()
    variables: Annotated[dict[Identifier, OtherVariable], Field(max_length=MAX_VARIABLES - 1)] = {}
    model: ModelOptions
    forecast: ForecastOptions
    output: Output = Output()
    gates: Gates = Gates()
    engine: Engine = Engine()

    @property
    def tables(self) -> dict[str, tuple[Table, tuple[str, ...]]]:
        """Each section that names files, and the features to read from them."""
        theirs = self.users.features if self.users else ()
        wanted = [*self.model.features, *filter(None, [self.forecast.split])]
        ours = tuple(name for name in dict.fromkeys(wanted) if name not in theirs)
        main = NetworkInput(name="input", **dict(self.input)) if self.variables else self.input
        tables: dict[str, tuple[Table, tuple[str, ...]]] = {"input": (main, ours)}
        if self.users:
            tables["users"] = self.users, theirs
        for part in self.parts.values():
            tables.setdefault(part.input.section, (part.input, ()))
        return tables

    @property
    def is_network(self) -> bool:
        return bool(self.variables) or self.states.observed == "visits"

    @property
    def parts(self) -> dict[str, "Job"]:
        """Each variable after the first, as a job of its own."""
        parts = {}
        for name, variable in self.variables.items():
            rules = {key: getattr(variable, key) for key in States.model_fields}
            own = {key: it for key, it in variable if key not in rules and it is not None}
            table = dict(self.input) | {"name": f"variables.{name}" if own else "input"}
            if own.keys() & {"path", "state", "event", "end"}:
                table |= {"state": None, "event": None, "end": None}
            if "path" in own:
                table |= {"where": {}, "database": None, "query": None}
            source = NetworkInput(**table | own | {"follow_up": "as_of"})
            changes = {"input": source, "states": MainStates(name=name, **rules)}
            parts[name] = self.model_copy(update=changes | {"variables": {}, "users": None})
        return parts

    @property
    def is_activity(self) -> bool:
        """Whether a period's state only says if it had an event."""
        source = self.input
        return not (source.state or source.end or self.states.enter or self.timeout)

    @property
    def is_calendar_forecast(self) -> bool:
        """Whether everyone is forecast over the same periods, so that totals make a time series."""
        return self.input.follow_up == "as_of" and not self.model.continuous

    @property
    def lifetime(self) -> int:
        """The periods that lifetime value sums over; none if the job has no revenue."""
        if self.model.continuous or not (self.forecast.value or self.input.amount):
            return 0
        year = PERIODS_PER_YEAR.get(str(self.model.period), 12)
        return self.forecast.lifetime or round(3 * year)

    @property
    def options(self) -> ModelOptions:
        """The model's options, with the features of every table."""
        theirs = self.users.features if self.users else ()
        features = tuple(dict.fromkeys([*self.model.features, *theirs]))
        return self.model.model_copy(update={"features": features})

    @property
    def horizons(self) -> tuple[float, ...]:
        """Every horizon to forecast, ascending, in the model's unit of time."""
        horizon = self.forecast.horizon
        if self.model.continuous:
            spans = horizon if isinstance(horizon, tuple) else (horizon,)
            return tuple(sorted({self.span(span, "[forecast].horizon") for span in spans}))
        if not isinstance(horizon, float) or not horizon.is_integer() or horizon > MAX_HORIZON:
            raise ValueError(
                f"[forecast].horizon must be a whole number of periods, from 1 to {MAX_HORIZON:,}"
            )
        return tuple(range(1, int(horizon) + 1))

    @property
    def user_horizons(self) -> tuple[float, ...]:
        """The horizons that get a row per user."""
        chosen, horizons = self.forecast.user_horizons, self.horizons
        if chosen is None:
            return horizons
        if self.model.continuous:
            chosen = tuple(self.span(span, "[forecast].user_horizons") for span in chosen)
        if not set(chosen) <= set(horizons):
            raise ValueError("[forecast].user_horizons must be among those of [forecast].horizon")
        return tuple(horizon for horizon in horizons if horizon in chosen)

    @property
    def timeout(self) -> float | None:
        """The silence that times out, in days or the numeric axis's unit."""
        if self.states.timeout is not None:
            return self.span(self.states.timeout, "[states].timeout")
        if not self.model.continuous or self.input.state or self.input.end:
            return None
        if self.input.numeric:
            raise ValueError("set [states].timeout to the gap that ends a session")
        return self.span("30m", "[states].timeout")

    def span(self, span: float | str, key: str) -> float:
        """A length of time in days, or in the numeric axis's unit."""
        if not isinstance(span, str):
            return span
        if self.input.numeric:
            raise ValueError(f'{key} must be a plain number, because time_format is "number"')
        match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", span.strip())
        if not match or not float(match[1]):
            raise ValueError(
                f'{key} is {span!r}; write a duration like "45s", "30m", "12h" or "90d"'
            )
        return float(match[1]) * _DAYS_PER_UNIT[match[2]]

    @model_validator(mode="before")
    @classmethod
    def _users_follow_input(cls, job: Any) -> Any:
        """The users table is on the log's time axis, and by default names its users alike."""
        source, users = job.get("input"), job.get("users")
        if not isinstance(source, Mapping) or not isinstance(users, Mapping):
            return job
        shared = ["user", "timezone"] + ["time_format"] * (source.get("time_format") == "number")
        return {**job, "users": {key: source[key] for key in shared if key in source} | dict(users)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        source, period = self.input, self.model.period
        if source.numeric and period in get_args(CalendarPeriod):
            raise ValueError(
                f'[model].period is "{period}", but time_format = "number" has no calendar. '
                "Give the period as a number, or remove time_format"
            )
        if not source.numeric and isinstance(period, float):
            raise ValueError('a number as [model].period needs time_format = "number" in [input]')
        family = self.model.family
        if family in ("dirichlet", *SEQUENTIAL) and self.model.continuous:
            raise ValueError(f'family = "{family}" needs periods. In continuous time use "mixture"')
        if family in SEQUENTIAL and (self.model.segments != 1 or not self.forecast.past):
            raise ValueError(f'family = "{family}" has no segments, and needs each user\'s past')
        if family == "drift" and not self.is_activity:
            raise ValueError('family = "drift" is for plain activity. For states use "renewal"')
        self._check_states("[input]", "[states]")
        if self.is_network:
            self._check_network()
        elif self.forecast.combinations or self.states.initial or self.states.parents:
            raise ValueError("combinations, initial and parents are for networks. Add [variables]")
        _ = self.user_horizons
        if self.model.continuous and (self.forecast.value or source.amount):
            raise ValueError(
                "revenue needs periods. Change [model].period, or remove value and amount"
            )
        if source.outages and not self.is_calendar_forecast:
            raise ValueError('[input].outages needs periods, and follow_up = "as_of"')
        plan = self.forecast.signups
        if plan is not None and not self.is_calendar_forecast:
            raise ValueError('[forecast].signups needs periods, and follow_up = "as_of"')
        if isinstance(plan, tuple) and len(plan) != len(self.horizons):
            raise ValueError(
                f"[forecast].signups must be one number, or {len(self.horizons)} of them"
            )
        return self

    def _check_states(self, table: str, rules: str) -> None:
        source, states = self.input, self.states
        if source.state and source.event:
            raise ValueError(f"{table} names both a state column and an event column. Keep one")
        if (states.enter or states.activity is not None) and not source.event:
            raise ValueError(f"the rules in {rules} need `event`, the column of event names")
        if states.active == states.inactive:
            raise ValueError(f"`active` and `inactive` in {rules} must differ")
        if states.observed == "visits" and (source.end or not (source.state or states.enter)):
            raise ValueError(f"{rules} is observed at visits, so it needs `state` or `enter`")
        if states.timed and states.observed != "visits":
            raise ValueError(f'`timed` in {rules} needs observed = "visits"')
        _ = self.timeout

    def _check_network(self) -> None:
        model, asked = self.model, self.forecast
        if not model.continuous:
            raise ValueError(
                '[variables] and visits make a network, which needs period = "continuous"'
            )
        if (
            model.segments != 1
            or self.options.features
            or asked.time_in_state
            or asked.reach
            or asked.rates
            or not asked.past
        ):
            raise ValueError(
                "a network has no segments, features, reach, time_in_state, rates or past"
            )
        if self.states.name in self.variables:
            raise ValueError(
                f"[states].name is also that of [variables.{self.states.name}]. Change one"
            )
        for name, part in self.parts.items():
            part._check_states(f"[variables.{name}]", f"[variables.{name}]")
        everyone = {self.states.name: self.states, **self.variables}
        named = [
            (f"{name} has the parent", it.parents or (), name) for name, it in everyone.items()
        ]
        named += [
            (f"the combination {name} names", (*it,), "") for name, it in asked.combinations.items()
        ]
        for context, names, itself in named:
            others = [it for it in everyone if it != itself]
            for name in set(names) - set(others):
                raise ValueError(f"{context} {name!r}. Choose from {', '.join(others)}")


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
        except ValueError as error:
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
    return {**section, "path": str(folder / Path(path).expanduser())}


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
