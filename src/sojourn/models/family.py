"""The registry of model families: what each learns from, what it supports, and its entry points.

Each family declares itself in its package, which imports nothing heavy. Its code is loaded only
when it is fitted or read, since a run needs few of the families and each takes time to import.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from sojourn.core.errors import ConfigError

if TYPE_CHECKING:
    from sojourn.core.config import Job
    from sojourn.core.sections import ModelOptions
    from sojourn.models.interface import Model, Predictor, Query
    from sojourn.models.training import Training

REGISTRY = {
    "markov": "sojourn.models.mixture:MARKOV",
    "dirichlet": "sojourn.models.mixture:DIRICHLET",
    "mixture": "sojourn.models.mixture:MIXTURE",
    "drift": "sojourn.models.drift:DRIFT",
    "renewal": "sojourn.models.renewal:RENEWAL",
    "ctbn": "sojourn.models.ctbn:CTBN",
}
"""Where each `Family` is declared. `auto` favours the first default that supports the job."""


class Capability(Enum):
    """What a job may need of a family. The values are the words of errors and of the manual."""

    PERIODS = "periods"
    CONTINUOUS = "continuous time"
    STATES = "states other than plain activity"
    NETWORK = "several variables or visits"
    CALENDAR = "weekdays, holidays and events"
    FEATURES = "features"
    SEGMENTS = "segments"
    NO_PAST = "past = false"
    QUERIES = "reach, time_in_state and rates"


@dataclass(frozen=True)
class Family:
    """One kind of model. Entry points are written as "module:function"."""

    name: str
    """As in `[model].family`, and in model.json."""
    evidence: Literal["counts", "sequences", "observations"]
    """What it learns from: the field of `Statistics` that it needs."""
    supports: frozenset[Capability]
    fitter: str
    """From a `Training`, the model's options and perhaps an earlier fit, to a `Model`."""
    loader: str
    """The inverse of the model's `to_dict`."""
    binder: str | None = None
    """From a model and a `Query` to a `Predictor`, if it must know the questions in advance."""
    is_default: bool = False
    """Whether `auto` may favour it."""
    sample_users: int = 60_000
    sample_periods: float = 3_000_000
    """The most users, and periods between them, that `Training.sample` holds."""

    def fit(self, training: Training, options: ModelOptions, start: Model | None = None) -> Model:
        """Fit a model to `training`. `start`, a fit at an earlier date, only saves time."""
        from threadpoolctl import threadpool_limits

        fitter = resolve_name(self.fitter)
        # Our own threads fill the cores, and those of the BLAS would only spin against them.
        with threadpool_limits(1, "blas"):
            return fitter(training, options, start)

    def load(self, content: dict[str, Any]) -> Model:
        """The model whose `to_dict` gave `content`. Raises DataError if that is damaged."""
        return resolve_name(self.loader)(content)

    def bind(self, model: Model, query: Query) -> Predictor:
        """The model, ready to answer `query`."""
        return resolve_name(self.binder)(model, query) if self.binder else model  # type: ignore[return-value]


def family_named(name: str) -> Family:
    """The family of that name in the registry."""
    return resolve_name(REGISTRY[name])


def families_for(job: Job) -> list[Family]:
    """The families that a job fits, its favourite first. Raises ConfigError if none supports it."""
    name, needs = job.model.family, _needs(job)
    if name != "auto" and name not in REGISTRY:
        raise ConfigError(f"[model].family is {name!r}. Choose from auto, {', '.join(REGISTRY)}.")
    if name == "auto" and not job.is_network:
        mixture = family_named("mixture")
        # The defaults are checked by a backtest, which needs everyone followed up to one date.
        defaults = [family for family in _supporting(needs) if family.is_default]
        if not defaults or not job.is_calendar_forecast:
            return [mixture]
        # A family without a calendar would water down the pattern of one that has it.
        has_calendar = Capability.CALENDAR in needs or job.model.period == "day"
        return defaults[:1] if has_calendar else [defaults[0], mixture]
    # In a network, these names say whether users share their rates.
    means_network = job.is_network and name in ("auto", "markov", "mixture")
    family = family_named("ctbn" if means_network else name)
    # Declared dates act on signups whatever the family.
    needs.discard(Capability.CALENDAR)
    if lacking := [need.value for need in Capability if need in needs - family.supports]:
        others = " or ".join(f'"{other.name}"' for other in _supporting(needs))
        subject = "A network" if means_network else f'family = "{name}"'
        cure = f"Use family = {others}" if others else "Remove that from the job"
        raise ConfigError(f"{subject} does not support {' or '.join(lacking)}. {cure}.")
    if Capability.NETWORK in family.supports and not job.is_network:
        raise ConfigError(f'family = "{name}" is for networks. Add [variables], or remove it.')
    return [family]


def capability_table() -> str:
    """What each family supports, as the Markdown table of the manual."""
    families = [family_named(name) for name in REGISTRY]
    rows = [
        ["Supports", *(f"`{family.name}`" for family in families)],
        ["---"] * (1 + len(families)),
    ]
    for capability in Capability:
        marks = ["yes" if capability in family.supports else "no" for family in families]
        rows.append([capability.value, *marks])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _supporting(needs: set[Capability]) -> list[Family]:
    families = (family_named(name) for name in REGISTRY)
    return [
        family
        for family in families
        if needs <= family.supports and Capability.NETWORK not in family.supports - needs
    ]


def _needs(job: Job) -> set[Capability]:
    asked = job.forecast
    needed = {
        Capability.PERIODS: not job.model.continuous,
        Capability.CONTINUOUS: job.model.continuous,
        Capability.STATES: not job.is_activity,
        Capability.NETWORK: job.is_network,
        Capability.CALENDAR: bool(job.calendar.holidays or job.calendar.events),
        Capability.FEATURES: bool(job.options.features),
        Capability.SEGMENTS: job.model.segments != 1,
        Capability.NO_PAST: not asked.past,
        Capability.QUERIES: bool(asked.reach or asked.time_in_state or asked.rates),
    }
    return {capability for capability, is_needed in needed.items() if is_needed}
