"""How events become states. Bare activity and a state column are special cases of the rules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Bools, Ints
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.limits import MAX_STATES

ACTIVITY = -1
IGNORED = -2


@dataclass(frozen=True, eq=False)
class Rules:
    states: tuple[str, ...]
    action: Ints
    """Per label: the state that it enters, ACTIVITY or IGNORED."""
    active: int
    """The state that activity gives a new or inactive user; -1 if unused."""
    inactive: int
    """The state that a silence times out into; -1 if unused."""
    initial: int
    """The state before a user's first row, in a network; -1 if that is unknown."""
    times_out: Bools
    """Per state: whether a silence ends it."""
    permitted: Bools | None
    """(states, states): the moves that the job lists, if it does."""

    @classmethod
    def of(cls, job: Job, labels: Mapping[str, float], as_of: float) -> Self:
        """`labels` says when each was first seen. Those from `as_of` on make no state."""
        options = job.states
        declared = [*(options.order or ()), *filter(None, [options.initial])]
        for source, targets in (options.allowed or {}).items():
            declared += [source, *targets]
        seen = [label for label in labels if labels[label] < as_of]
        can_lapse = job.timeout or job.input.end or (job.users and job.users.signup)
        # Of several spellings the job's wins, then the earliest, so that names last between runs.
        seen.sort(key=lambda label: (-labels[label], label))
        named = [options.active, options.inactive] if can_lapse or not job.input.state else []
        spelling = {
            _fold(name): name
            for name in (*seen, *named, *options.enter.values(), *reversed(declared))
        }

        enters, activity = _meanings(job, seen)
        used = set(enters.values()) | ({_fold(options.active)} if activity else set())
        timing_out = _timing_out(job, used)
        if used & timing_out or can_lapse:
            used.add(_fold(options.inactive))
        states = _ordered(job, {spelling[name] for name in used | set(map(_fold, declared))})

        code = {_fold(name): index for index, name in enumerate(states)}
        if unknown := sorted(timing_out - code.keys() - spelling.keys()):
            raise ConfigError(f"[states].timeout_from names {unknown[0]!r}, which is not a state.")
        watched = options.observed == "always" and (job.input.end or not job.input.state)
        action = {label: code[state] for label, state in enters.items()}
        action |= dict.fromkeys(activity, ACTIVITY)
        return cls(
            states,
            np.array([action.get(label, IGNORED) for label in labels], np.int32),
            code.get(_fold(options.active), -1) if activity else -1,
            code.get(_fold(options.inactive), -1),
            code.get(_fold(options.initial or (options.inactive if watched else "")), -1),
            np.array([_fold(state) in timing_out & used for state in states]),
            _permitted(job, code),
        )


def _fold(name: str) -> str:
    return name.strip().casefold()


def _meanings(job: Job, labels: list[str]) -> tuple[dict[str, str], list[str]]:
    """The state that each label enters, and the labels that are activity."""
    if job.input.state:
        return {label: _fold(label) for label in labels}, []
    if job.input.end:
        return dict.fromkeys(labels, _fold(job.states.active)), []
    enter = {_fold(event): _fold(state) for event, state in job.states.enter.items()}
    enters = {label: enter[_fold(label)] for label in labels if _fold(label) in enter}
    listed = set(map(_fold, labels if job.states.activity is None else job.states.activity))
    activity = [label for label in labels if label not in enters and _fold(label) in listed]
    if not enters and not activity:
        raise ConfigError(
            "No event before as_of is named in [states].enter or [states].activity. "
            f"The column {job.input.event!r} holds {_some(labels)}."
        )
    return enters, activity


def _timing_out(job: Job, used: set[str]) -> set[str]:
    if job.states.timeout_from is not None:
        return set(map(_fold, job.states.timeout_from))
    if job.input.state or job.input.end:
        return set(used) if job.timeout else set()
    return {_fold(job.states.active)}


def _ordered(job: Job, states: set[str]) -> tuple[str, ...]:
    if len(states) > MAX_STATES:
        raise DataError(
            f"There are {len(states):,} states ({_some(states)}), and the limit is {MAX_STATES}. "
            "Check that [input].state names the right column."
        )
    order = job.states.order
    if order is None:
        return tuple(sorted(states))
    if missing := states - set(order):
        raise DataError(f"[states].order lacks {_some(missing)}. List every state.")
    if len(order) > len(states):
        raise ConfigError("[states].order names a state twice. List each once.")
    return order


def _permitted(job: Job, code: Mapping[str, int]) -> Bools | None:
    if job.states.allowed is None:
        return None
    permitted = np.zeros((len(code), len(code)), np.bool_)
    for source, targets in job.states.allowed.items():
        permitted[code[_fold(source)], [code[_fold(target)] for target in targets]] = True
    np.fill_diagonal(permitted, not job.model.continuous)
    return permitted


def _some(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(repr(name[:40]) for name in names[:8]) + (", ..." if names[8:] else "")
