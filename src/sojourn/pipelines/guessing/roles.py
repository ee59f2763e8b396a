"""Which columns are the user, the time and the state, and so what shape the export has."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.core.errors import ConfigError
from sojourn.core.limits import MAX_STATES
from sojourn.core.time import DAY
from sojourn.pipelines.guessing import names
from sojourn.pipelines.guessing.columns import Column
from sojourn.pipelines.guessing.draft import Guess
from sojourn.sources.buffers import texts
from sojourn.sources.columns import locate
from sojourn.sources.times import DAY_NUMBERS

_FEWEST_NAMED = 0.15
_LEAST_LONG_ID = 100_000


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
    yield Guess("user", user.name, _about_user(user))
    source, target = (_best(others, f"{it}( state)?|state {it}") for it in ("from", "to"))
    if not source and (source := _best(others, "istate")):  # As R's survival names them.
        target = _best(others, "event|status")
    moves = source and target and source.instants is None and len(target.distinct) <= MAX_STATES
    # What is nested below a row's own time describes something else, such as a discount.
    own = time.rank(*names.TIMES[:-1], *names.STARTS) is not None
    level = [it for it in others if not own or it.depth <= time.depth]
    start = named.get("time") or _best(
        [time, *level], *names.STARTS, among=_are_times(time), but=source
    )
    end = named.get("end")
    if not end and (moves or not _is_log(others, time)):
        end = _end(level, start or time, user, target if moves else None)
    time = start if start and end else time
    if end and not moves and time.instants is None and "end" not in named:
        _refuse_censoring(others, end)

    yield Guess("time", time.name, "when a row starts" if end else "when a row happened")
    if time.instants is None and time.numbers is not None:
        yield _numeric_format(time, time.numbers)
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


def _numeric_format(time: Column, numbers: Floats) -> Guess:
    # On a plain axis, 88 empty steps would lie between December and January.
    if all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])", it) for it in time.distinct):
        return Guess("time_format", "%Y%m", "the times are a year and a month")
    if "date" in time.words and 20_000 < np.nanmedian(numbers) < 80_000:
        return Guess("time_format", DAY_NUMBERS, "the times are a spreadsheet's day numbers")
    return Guess("time_format", "number", "the times are a plain numeric axis")


def _best(
    columns: Iterable[Column], *patterns: str, among: Any = bool, but: Column | None = None
) -> Column | None:
    """By name, and then the least nested, the most varied and the first."""
    fitting = [
        it for it in columns if it.rank(*patterns) is not None and it is not but and among(it)
    ]
    return min(
        fitting,
        key=lambda it: (it.rank(*patterns), it.depth, -len(it.distinct)),
        default=None,
    )


def _are_times(like: Column) -> Any:
    return lambda it: _axis(it, like) is not None


def _axis(column: Column, like: Column) -> Floats | None:
    return column.numbers if like.instants is None else column.instants


def _time(columns: list[Column]) -> Column:
    full = [it for it in columns if 2 * it.filled > len(it.text)]
    dates = [it for it in full if it.instants is not None]
    likely = [
        it
        for it in dates
        if not names.NOT_THE_EVENT.search(it.words) and it.rank(*names.ENDS) is None
    ]
    numbers = [it for it in full if it.numbers is not None]
    found = (
        _best(likely or dates, *names.TIMES)
        or _best(numbers, *names.AXES, *names.STARTS, ".*date.*")
        or _best(full, *names.TIMES[:-1])  # Reading it will say what is wrong with it.
    )
    if not found:
        raise ConfigError(f"No column looks like a time. {_choices(columns, 'time')}")
    if Column("time", texts([found.name]), found.source).instants is not None:
        raise ConfigError(
            f"The first row holds the time {found.name!r}, so it is no header. "
            "Add a line above it that names the columns."
        )
    if found.words == "year" and _best(numbers, "month"):
        raise ConfigError(
            f"The date is split over {found.name!r} and other columns. Join them into one, "
            "or count whole years with --time."
        )
    return _best(likely, *names.TIMES, among=lambda it: _lies_in(it, found)) or found


def _lies_in(column: Column, partition: Column) -> bool:
    """A folder's day or month is coarser than the times of the rows in it."""
    if len(partition.distinct) > 1 or column.instants is None or partition.instants is None:
        return False
    days = np.nanmedian(column.instants) / DAY - np.nanmax(partition.instants) / DAY
    return len(column.distinct) > 1 and bool(0 <= days < 31)


def _user(columns: list[Column]) -> Column:
    """Exports of web analytics leave most rows without the id of a signed-in user."""
    full = [it for it in columns if it.filled >= _FEWEST_NAMED * len(it.text)]
    repeating = [it for it in full if len(it.distinct) < it.filled]
    # An id in a row's metadata, or that of the clerk, is on fewer rows than the customer's.
    most = max((it.filled for it in full if it.rank(*names.USERS) is not None), default=0)
    # Prices are numbers with a fraction, and so are some ids, but those are long.
    ids = [
        it
        for it in repeating or full
        if it.instants is None
        and not any(re.fullmatch(r"-?\d+[.,]\d{1,4}", x) for x in it.distinct)
    ]
    found = (
        _best(full, *names.USERS, among=lambda it: it.filled > 0.8 * most)
        or _best(full, *names.STAND_INS)
        or _best(repeating, "id")
        or _best(full, *names.LABELS, "id")
        or _best(ids, ".*id")
        # Short numbers under any other name are counts or measurements, as a rule.
        or _best(ids, ".*", among=lambda it: it.numbers is None or _are_long(it.numbers))
    )
    if not found:
        raise ConfigError(
            f"No column looks like a user. {_choices(columns, 'user')} Totals cannot be read, "
            "except as a survival table: a row for each age of one cohort, with how many are left."
        )
    return found


def _are_long(numbers: Floats) -> bool:
    return bool(np.nanmedian(numbers) >= _LEAST_LONG_ID)


def _about_user(user: Column) -> str:
    example, empty = "".join(user.distinct[:1])[:40], 1 - user.filled / len(user.text)
    return f"such as {example}" + f"; {empty:.0%} of rows have none" * (empty >= 0.01)


def _is_log(columns: list[Column], time: Column) -> bool:
    """Then other dates and states are properties of an event, and not of its user."""
    stamped = time.instants is not None and time.rank(*names.TIMES[:2]) is not None
    return stamped and bool(_best(columns, *names.EVENTS))


def _refuse_censoring(columns: list[Column], end: Column) -> None:
    flag = _best(columns, "status|event|death|dead|censor(ed)?|churn(ed)?")
    if flag and len(flag.distinct) == 2 and end.filled == len(end.text):
        raise ConfigError(
            f"{flag.name!r} seems to say which rows were censored, but as spells all would end at "
            f"{end.name!r}. Add the columns `from` and `to`, with `to` empty in a censored row. "
            "If every row does end, say so with --end."
        )


def _end(columns: list[Column], start: Column, user: Column, but: Column | None) -> Column | None:
    """Not the end of a short session, nor a date that all of a user's events repeat."""
    end = _best(
        columns, *names.ENDS, among=lambda it: not it.filled or _are_times(start)(it), but=but
    )
    begun = start.rank(*names.STARTS) is not None
    if not end or not end.filled:
        # A signup date that a user's events repeat starts no spell.
        starts = set(zip(user.text.to_pylist(), start.text.to_pylist(), strict=True))
        return end if begun and 2 * len(starts) > start.filled else None
    # An order that was never cancelled does not make its buyer active for ever.
    unended = user.text.filter(end.text.is_null()).drop_null()
    sold = _best(columns, names.OF_AN_ORDER) or end.words.startswith("closed")
    if not begun and (sold or len(unended) > 1.5 * len(unended.unique())):
        return None
    begins, ends = _axis(start, start), _axis(end, start)
    if begins is None or ends is None or not (known := np.isfinite(ends - begins)).any():
        return None
    lasting = np.median((ends - begins)[known]) >= (0 if start.instants is None else DAY)
    pairs = set(zip(user.text.filter(known).to_pylist(), ends[known], strict=True))
    return end if lasting and (but or 2 * len(pairs) > known.sum()) else None


def _states(columns: list[Column], user: Column, time: Column, spells: bool) -> Iterator[Guess]:
    """A plan or a status may describe the event, and then silence would never count as leaving."""
    labels = [it for it in columns if 1 < len(it.distinct) <= MAX_STATES and it.instants is None]
    kinds = names.PLANS if spells else (*names.STATES, *names.PLANS)
    state = _best(labels, *kinds, among=lambda it: it.filled > 0.9 * len(it.text))
    if state:
        places = all(re.fullmatch("[A-Z]{2}", it) for it in state.distinct)
        of_a_sale = places or _best(columns, names.OF_AN_ADDRESS, names.OF_AN_ORDER, "total")
        sure = (state.words == "state" and not of_a_sale) or time.instants is None
        sure = sure or (state.rank(names.FLAG) is not None and not _is_log(columns, time))
        sure = sure or any(map(names.LIFECYCLE.fullmatch, state.distinct))
        sure = sure and state.depth <= time.depth and not (state.depth and _is_log(columns, time))
        pairs = set(zip(user.text.to_pylist(), state.text.to_pylist(), strict=True))
        used = sure and not spells and len(pairs) > 1.01 * len(user.distinct)
        yield Guess("state", state.name, f"a user's state from then on: {state.shown()}", used)
    if not spells and (event := _best(labels, *names.EVENTS)):
        yield Guess("event", event.name, f"for rules in [states]: {event.shown()}", used=False)


def _extras(columns: list[Column], spells: bool) -> Iterator[Guess]:
    if amount := _best(columns, *names.MONEY, among=lambda it: it.numbers is not None):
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
    if ages and falling and not _best(columns, *names.USERS, *names.STAND_INS):
        yield Guess("time", ages[-1].name, "a cohort's age, in periods")
        for it in falling:
            yield Guess("surviving", it.name, "how much of the cohort is left", it is falling[0])


def _choices(columns: list[Column], key: str) -> str:
    if not columns:
        return "An export needs a column for the user and one for the time."
    return f"Name one of {', '.join(repr(it.name[:60]) for it in columns[:40])} with --{key}."
