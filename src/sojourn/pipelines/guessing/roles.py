"""Which columns are the user, the time and the state, and so what shape the export has."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.errors import ConfigError
from sojourn.core.limits import MAX_STATES
from sojourn.core.time import DAY
from sojourn.pipelines.guessing.columns import Column
from sojourn.pipelines.guessing.draft import Guess
from sojourn.storage.inputs.columns import locate
from sojourn.storage.inputs.times import DAY_NUMBERS

# Each is a list of patterns for a column's words, best first.
_PERSON = (
    "(customer|cust|account|member|subscriber|client|donor|patient|person|player|visitor|buyer"
    "|student|employee|subject|author|organi[sz]ation|org|company|tenant|kunden?|cliente|usuario)"
)
_ID = " ?(id|uuid|key|number|num|nummer|no|nr|ref|code|hash)"
_USERS = (
    "user pseudo id",
    "distinct id",
    f"user({_ID})?|uid",
    _PERSON + _ID,
    _PERSON,
    f"(.* )?(user|{_PERSON}){_ID}|ptnum|pid",
    "(anonymous|device|amplitude) id",
    f"((user|{_PERSON}) ?)?(e ?mail|name|login)",
)
_TIMES = (
    "event (timestamp|time)",
    "timestamp|time|ts|date ?time|occurred( at)?",
    "((event|activity|order|invoice|purchase|transaction|visit) ?)?(date|time|day)",
    "created( at| on| date)?",
    ".*",
)
_NOT_THE_EVENT = re.compile(
    r"receiv|sent|load|process|ingest|insert|updat|modif|export|sync|first|previous|sign|regist"
    r"|birth|join|cancel|trial|due|ship|deliver|current"
)
_STARTS = (
    r"((subscription|contract|valid|effective|active) ?)?(t ?)?(start(ed)?|begin|from|since|entry)"
    r"( ?(date|time|at|on))?",
    r"(date |period )?(start|from)|(signup|sign up|signed up|subscribed|join(ed)?)( date| at)?",
)
_ENDS = (
    "ended( at| on| date)?",
    r"((subscription|contract|valid|effective|active) ?)?(t ?)?(end|stop|to|until|through|exit)"
    r"( ?(date|time|at|on))?",
    r"(date |period )?(end|to)|(churn(ed)?|expir(y|es|ation))( date| at| on)?",
    r"cancel(l?ed|lation)?( date| at| on)?",
)
_AXES = ("time|t|step|period|wave|tick", "(day|week|month|year)s?( .*)?", "age|visit|seq(uence)?")
_LIFECYCLE = re.compile(r"(?i)(in)?active|trial(ing)?|churn(ed)?|(un)?subscribed|lapsed|dormant")
_FEWEST_NAMED = 0.15


def guess_roles(columns: list[Column], given: Mapping[str, Any]) -> list[Guess]:
    """Keys of `[input]`. Those in `given` are taken as they are."""
    named = {}
    for key in given.keys() & {"user", "time", "state", "end"}:
        [(name,)] = locate({given[key]: f"--{key}"}, [(it.name,) for it in columns]).values()
        named[key] = next(it for it in columns if it.name == name)
    guesses = [] if "user" in given else list(_survival(columns))
    if not guesses:
        guesses = list(_rows_of_users(columns, named))
    told = [Guess(key, value, "as given") for key, value in given.items()]
    return told + [it for it in guesses if it.key not in given]


def _rows_of_users(columns: list[Column], named: Mapping[str, Column]) -> Iterator[Guess]:
    time = named.get("time") or _time(columns)
    others = [it for it in columns if it is not time]
    user = named.get("user") or _user(others)
    others = [it for it in others if it is not user]
    yield Guess("user", user.name, f"such as {''.join(user.distinct[:1])[:40]}")
    source, target = (_best(others, f"{it}( state)?|state {it}") for it in ("from", "to"))
    moves = source and target and source.instants is None and len(target.distinct) <= MAX_STATES
    start = named.get("time") or _best(
        [time, *others], *_STARTS, among=_are_times(time), but=source
    )
    end = named.get("end") or _end(others, start or time, user, target if moves else None)
    time = start if start and end else time

    yield Guess("time", time.name, "when a row starts" if end else "when a row happened")
    if time.instants is None and time.numbers is not None:
        days = "date" in time.words and 20_000 < np.nanmedian(time.numbers) < 80_000
        what = "a spreadsheet's day numbers" if days else "a plain numeric axis"
        yield Guess("time_format", DAY_NUMBERS if days else "number", f"the times are {what}")
    elif time.instants is not None and (time.instants % DAY > 0).any():
        yield Guess("timezone", "Europe/Paris", "where days begin; the default is UTC", used=False)
    if source and target and moves and end:
        yield Guess("end", end.name, "when it ends, with a move or with the end of follow-up")
        yield Guess("state", source.name, f"the state during a row: {source.shown()}")
        yield Guess("to", target.name, f"the state after it: {target.shown()}")
        if (status := _best(others, "status|event")) and set(status.distinct) <= {"0", "1"}:
            yield Guess("status", status.name, "1 for the move that happened")
        elif "0" in set(target.distinct) - set(source.distinct):
            yield Guess("censored", "0", "this value of `to` is no move")
        return
    if end:
        yield Guess("end", end.name, "rows are spells: a user is active from time to end")
    yield from _states(others, user, time, bool(end))
    yield from _extras(others, bool(end))


def _best(
    columns: Iterable[Column], *patterns: str, among: Any = bool, but: Column | None = None
) -> Column | None:
    """By name, and then the least nested, the most varied and the first."""
    fitting = [
        it for it in columns if it.rank(*patterns) is not None and it is not but and among(it)
    ]
    return min(
        fitting,
        key=lambda it: (it.rank(*patterns), it.name.count("."), -len(it.distinct)),
        default=None,
    )


def _are_times(like: Column) -> Any:
    return lambda it: _axis(it, like) is not None


def _axis(column: Column, like: Column) -> Floats | None:
    return column.numbers if like.instants is None else column.instants


def _time(columns: list[Column]) -> Column:
    full = [it for it in columns if 2 * it.filled > len(it.text)]
    dates = [it for it in full if it.instants is not None]
    likely = [it for it in dates if not _NOT_THE_EVENT.search(it.words) and it.rank(*_ENDS) is None]
    numbers = [it for it in full if it.numbers is not None]
    found = (
        _best(likely or dates, *_TIMES)
        or _best(numbers, *_AXES, *_STARTS, ".*date.*")
        or _best(full, *_TIMES[:-1])  # Reading it will say what is wrong with it.
    )
    if not found:
        raise ConfigError(f"No column looks like a time. {_choices(columns, 'time')}")
    return found


def _user(columns: list[Column]) -> Column:
    """Exports of web analytics leave most rows without the id of a signed-in user."""
    full = [it for it in columns if it.filled >= _FEWEST_NAMED * len(it.text)]
    repeating = [it for it in full if len(it.distinct) < it.filled]
    # Prices are numbers with a fraction, and so are some ids, but those are long.
    ids = [
        it
        for it in repeating or full
        if it.instants is None
        and not any(re.fullmatch(r"-?\d+[.,]\d{1,4}", x) for x in it.distinct)
    ]
    found = (
        _best(full, *_USERS[:-1])
        or _best(repeating, "id")
        or _best(full, _USERS[-1], "id")
        or _best(ids, ".*id", ".*")
    )
    if not found:
        raise ConfigError(f"No column looks like a user. {_choices(columns, 'user')}")
    return found


def _end(columns: list[Column], start: Column, user: Column, but: Column | None) -> Column | None:
    """Not the end of a short session, nor a date that all of a user's events repeat."""
    end = _best(columns, *_ENDS, among=lambda it: not it.filled or _are_times(start)(it), but=but)
    if not end or not end.filled:
        return end if start.rank(*_STARTS) is not None else None
    begins, ends = _axis(start, start), _axis(end, start)
    if begins is None or ends is None or not (known := np.isfinite(ends - begins)).any():
        return None
    lasting = np.median((ends - begins)[known]) >= (0 if start.instants is None else DAY)
    pairs = set(zip(user.text.filter(known).to_pylist(), ends[known], strict=True))
    return end if lasting and (but or 2 * len(pairs) > known.sum()) else None


def _states(columns: list[Column], user: Column, time: Column, spells: bool) -> Iterator[Guess]:
    """A plan or a status may describe the event, and then silence would never count as leaving."""
    labels = [it for it in columns if 1 < len(it.distinct) <= MAX_STATES and it.instants is None]
    names = "(.* )?state", "(.* )?(status|stage)", "(.* )?(plan|tier)( .*)?", "category|page"
    state = _best(labels, *names[2 * spells :], among=lambda it: it.filled > 0.9 * len(it.text))
    if state:
        places = all(re.fullmatch("[A-Z]{2}", it) for it in state.distinct)
        sure = (state.words == "state" and not places) or time.instants is None
        sure = sure or any(map(_LIFECYCLE.fullmatch, state.distinct))
        pairs = set(zip(user.text.to_pylist(), state.text.to_pylist(), strict=True))
        used = sure and not spells and len(pairs) > 1.01 * len(user.distinct)
        yield Guess("state", state.name, f"a user's state from then on: {state.shown()}", used)
    if not spells and (event := _best(labels, "event( name| type)?", "action|activity")):
        yield Guess("event", event.name, f"for rules in [states]: {event.shown()}", used=False)


def _extras(columns: list[Column], spells: bool) -> Iterator[Guess]:
    money = "revenue|amount|total|mrr", ".*(revenue|amount|value|total).*"
    if amount := _best(columns, *money, among=lambda it: it.numbers is not None):
        yield Guess("amount", amount.name, "to forecast revenue as well", used=False)
        if spells:
            yield Guess("amount_per", "row", 'or "period", for a recurring price', used=False)
    for flag in columns:
        if flag.rank("(is )?valid.*") is not None and set(flag.distinct) == {"0", "1"}:
            yield Guess("where", {flag.name: 1}, "to leave out the other rows", used=False)
            break


def _survival(columns: list[Column]) -> Iterator[Guess]:
    """Ages that count up from 0 or 1, beside figures that fall."""
    numeric = {it: it.numbers[np.isfinite(it.numbers)] for it in columns if it.numbers is not None}
    ages = [
        it
        for it, numbers in numeric.items()
        if len(numbers) > 2 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    ]
    falling = [
        it
        for it, numbers in numeric.items()
        if (np.diff(numbers) <= 0).all() and numbers[0] > numbers[-1] >= 0 and it.instants is None
    ]
    if ages and falling and not _best(columns, *_USERS[:-1]):
        yield Guess("time", ages[-1].name, "a cohort's age, in periods")
        for it in falling:
            yield Guess("surviving", it.name, "how much of the cohort is left", it is falling[0])


def _choices(columns: list[Column], key: str) -> str:
    if not columns:
        return "An export needs a column for the user and one for the time."
    return f"Name one of {', '.join(repr(it.name[:60]) for it in columns[:40])} with --{key}."
