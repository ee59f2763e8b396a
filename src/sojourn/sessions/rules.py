"""How events become states. Bare activity and a state column are special cases of the rules."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Bools, Ints
from sojourn.core.config import Job
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.graph import fold_state, mark_states
from sojourn.core.limits import MAX_CELLS, MAX_STATES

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
        options, declared = job.states, _declared(job)
        seen = [label for label in labels if labels[label] < as_of]
        can_lapse = job.timeout or job.input.spells or (job.users and job.users.signup)
        # Of several spellings the job's wins, then the earliest, so that names last between runs.
        seen.sort(key=lambda label: (-labels[label], label))
        named = [options.active, options.inactive] if can_lapse or not job.input.state else []
        spelling = {
            fold_state(name): name
            for name in (*seen, *named, *options.enter.values(), *reversed(declared))
        }

        enters, activity = _meanings(job, seen)
        used = set(enters.values()) | ({fold_state(options.active)} if activity else set())
        timing_out = _timing_out(job, used)
        if used & timing_out or can_lapse:
            used.add(fold_state(options.inactive))
        states = _ordered(job, {spelling[name] for name in used | set(map(fold_state, declared))})

        code = {fold_state(name): index for index, name in enumerate(states)}
        if unknown := sorted(timing_out - code.keys() - spelling.keys()):
            raise ConfigError(f"[states].timeout_from names {unknown[0]!r}, which is not a state.")
        watched = options.observed == "always" and (job.input.spells or not job.input.state)
        action = {label: code[state] for label, state in enters.items()}
        action |= dict.fromkeys(activity, ACTIVITY)
        return cls(
            states,
            np.array([action.get(label, IGNORED) for label in labels], np.int32),
            code.get(fold_state(options.active), -1) if activity else -1,
            code.get(fold_state(options.inactive), -1),
            code.get(fold_state(options.initial or (options.inactive if watched else "")), -1),
            np.array([fold_state(state) in timing_out & used for state in states]),
            _permitted(job, code),
        )


@dataclass(frozen=True, eq=False)
class Join:
    """One state from several variables: the first of `[states].join` that holds, or the first's."""

    states: tuple[str, ...]
    table: Ints
    """The state for each combination of the variables' states. Index -1 stands for unknown."""
    permitted: Bools | None

    @classmethod
    def of(cls, job: Job, variables: Mapping[str, Rules]) -> Self:
        options, main = job.states, variables[job.states.name]
        shape = [len(it.states) + 1 for it in variables.values()]
        if math.prod(shape) > MAX_CELLS:
            raise ConfigError(
                f"[states].join has more than {MAX_CELLS:,} combinations of states. Join fewer."
            )
        names = np.empty(shape, object)
        names.T[...] = [*main.states, options.inactive]
        for name, conditions in reversed(options.join.items()):
            holds = [np.ones(size, np.bool_) for size in shape]
            for variable, wanted in conditions.items():
                marks = mark_states(wanted, variables[variable].states, f"[states].join.{name}")
                holds[list(variables).index(variable)] = np.append(marks, False)
            names[np.ix_(*holds)] = name
        known = np.ix_(*(np.arange(len(it.states) + (it.initial < 0)) for it in variables.values()))
        spelling = {
            fold_state(it): it for it in [*names[known].flat, *options.join, *_declared(job)]
        }
        states = _ordered(job, set(spelling.values()))
        code = {fold_state(name): index for index, name in enumerate(states)}
        table = np.array([code.get(fold_state(it), -1) for it in names.flat], np.int32).reshape(
            shape
        )
        return cls(states, table, _permitted(job, code))


def _declared(job: Job) -> list[str]:
    declared = [*(job.states.order or ()), *filter(None, [job.states.initial])]
    for source, targets in (job.states.allowed or {}).items():
        declared += [source, *targets]
    return declared


def _meanings(job: Job, labels: list[str]) -> tuple[dict[str, str], list[str]]:
    """The state that each label enters, and the labels that are activity."""
    if job.input.state:
        return {label: fold_state(label) for label in labels}, []
    if job.input.end:
        return dict.fromkeys(labels, fold_state(job.states.active)), []
    enter = {fold_state(event): fold_state(state) for event, state in job.states.enter.items()}
    enters = {label: enter[fold_state(label)] for label in labels if fold_state(label) in enter}
    listed = set(map(fold_state, labels if job.states.activity is None else job.states.activity))
    activity = [label for label in labels if label not in enters and fold_state(label) in listed]
    if not enters and not activity:
        raise ConfigError(
            "No event before as_of is named in [states].enter or [states].activity. "
            f"The column {job.input.event!r} holds {_some(labels)}."
        )
    return enters, activity


def _timing_out(job: Job, used: set[str]) -> set[str]:
    if job.states.timeout_from is not None:
        return set(map(fold_state, job.states.timeout_from))
    if job.input.state or job.input.end:
        return set(used) if job.timeout else set()
    return {fold_state(job.states.active)}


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
        permitted[code[fold_state(source)], [code[fold_state(target)] for target in targets]] = True
    np.fill_diagonal(permitted, not job.model.continuous)
    return permitted


def _some(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(repr(name[:40]) for name in names[:8]) + (", ..." if names[8:] else "")
