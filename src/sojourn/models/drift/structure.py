"""The drift family's parameters, and the tables that kernels read in their place.

A level is a hidden log odds of being active, on a fixed grid. The class of an active period says
how many of its days were active. Age is the number of periods since signup.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field

from sojourn.core.arrays import Array, Floats, Ints
from sojourn.core.statistics import Statistics
from sojourn.kernels.drift.filtering import CLASSES, DOWN, UP, Tables, Users
from sojourn.models.drift.shared_terms import SharedTerms
from sojourn.models.features import Encoding
from sojourn.models.interface import sequences_of

# The levels are log odds of activity, this far apart and counted down from the highest.
SPACING = 1.2
HIGHEST = 6.0
# A period's class is how many of these its count of active days reaches.
CLASS_BOUNDS = (1, 2, 3, 5)
# Rows of `Panel.origin`.
_INTERCEPT, _STARTS_SILENT, _LOG_AGE = 0, 2, 4


class Parameters(NamedTuple):
    """The fitted coefficients, all on the scale of logarithms or log odds."""

    first: Floats
    """The coefficients of `Panel.origin`, which give the mean of a user's first level."""
    spread: Floats
    """(1,) the log standard deviation of the first level."""
    absent: Floats
    """(2,) having left already, if the first period is silent: an intercept, and by log age."""
    moves: Floats
    """(3, level terms): down, up and leaving, against staying."""
    ageing: Floats
    """(3, age terms): on activity, drifting and leaving."""
    momentum: Floats
    """(1,) on activity, after an active period."""
    classes: Floats
    """(classes,) going beyond each class but the last; then the slope of these on the level."""
    features: Floats
    """(3, columns): on activity, drifting and leaving."""
    calendar: Floats
    """(columns,) on activity."""

    def flat(self) -> Floats:
        return np.concatenate([part.ravel() for part in self])


class Structure(BaseModel, frozen=True):
    """The sizes and encodings of a model, which are settled before its parameters are fitted."""

    levels: Annotated[int, Field(ge=2, le=32)]
    classes: Annotated[int, Field(ge=1, le=CLASSES)]
    calendar: SharedTerms
    encoding: Encoding

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each field of `Parameters`, in the order of the flat vector."""
        calendar = self.calendar
        return {
            "first": (5,),
            "spread": (1,),
            "absent": (2,),
            "moves": (3, len(self.level_terms)),
            "ageing": (3, age_terms(1).shape[1]),
            "momentum": (1,),
            "classes": (self.classes,),
            "features": (3, self.encoding.columns - 1),
            "calendar": (calendar.shocks + calendar.weekdays + 2 * calendar.harmonics,),
        }

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def split(self, flat: Floats) -> Parameters:
        """Cut the first axis of `flat` into parameters, which are views of it."""
        parts, start = {}, 0
        for name, shape in self.shapes.items():
            end = start + math.prod(shape)
            parts[name] = flat[start:end].reshape(shape + flat.shape[1:])
            start = end
        return Parameters(**parts)

    @property
    def grid(self) -> Floats:
        """(levels,) log odds of activity."""
        return HIGHEST - SPACING * np.arange(self.levels)[::-1]

    @property
    def level_terms(self) -> Floats:
        """(terms, levels): what the log weights of moves are linear in."""
        centred = (self.grid + 2) / 2
        return np.array([np.ones(self.levels), centred])

    @property
    def class_of(self) -> Ints:
        """(256,) the class of a period by its count of active days; 0 is silence."""
        bounds = CLASS_BOUNDS[: self.classes]
        return np.searchsorted(bounds, np.arange(256), "right").astype(np.uint8)

    def beyond(self, parameters: Parameters) -> Floats:
        """(classes, levels): the chance of a higher class, having reached each."""
        odds = np.exp(parameters.classes[:-1, None] + parameters.classes[-1] * self.grid)
        return np.vstack([odds / (1 + odds), np.zeros(self.levels)])

    def tables(self, parameters: Parameters, periods: Floats, ages: Floats) -> Tables:
        """The kernels' tables. `periods` is from `SharedTerms.design`, `ages` from `age_terms`."""
        odds, moves = np.zeros(self.levels + 2), np.zeros((3, self.levels + 2))
        odds[1:-1] = np.exp(self.grid)
        moves[:, 1:-1] = np.exp(parameters.moves @ self.level_terms)
        moves[DOWN, 1] = moves[UP, -2] = 0
        beyond = self.beyond(parameters)
        classes = np.ones((self.levels + 2, CLASSES))
        classes[1:-1, : self.classes] = (1 - beyond).T
        classes[1:-1, 1 : self.classes] *= beyond[:-1].cumprod(axis=0).T
        momentum = np.exp(parameters.momentum[0])
        calendar = np.exp(periods @ parameters.calendar)
        ageing = np.exp(ages @ parameters.ageing.T)
        return Tables(odds, moves, classes, self.class_of, momentum, calendar, ageing)


def age_terms(ages: int) -> Floats:
    """(ages, 2): a constant and log age, from age 0, which is never scored."""
    age = np.maximum(np.arange(ages), 1.0)
    return np.column_stack([np.ones(ages), np.log(age)])


@dataclass(frozen=True, eq=False)
class Panel:
    """The activity of some users, period by period. Users are the last axis of every result."""

    days: Ints
    """(entries,) active days in each period. A user has `length` entries from `offset` on."""
    class_of: Ints
    offset: Ints
    length: Ints
    first: Ints
    """The period of each user's first entry."""
    age: Ints
    """Each user's age in their first period."""
    features: Floats
    """(columns, users) encoded features, without an intercept."""

    @classmethod
    def of(cls, statistics: Statistics, structure: Structure) -> Self:
        sequences = sequences_of(statistics, structure.calendar.period)
        # Kernels are compiled for writable arrays, and one read from storage is not.
        days = np.require(sequences.days, np.uint8, ["C", "W"])
        offset = sequences.offsets[:-1].copy()
        length, age = np.diff(sequences.offsets), sequences.first - sequences.signup
        features = structure.encoding.design(statistics)[1:]
        return cls(days, structure.class_of, offset, length, sequences.first, age, features)

    def __getitem__(self, users: Ints) -> Self:
        arrays: tuple[Array, ...] = self.offset, self.length, self.first, self.age, self.features
        chosen = (array.take(users, axis=-1) for array in arrays)
        return type(self)(self.days, self.class_of, *chosen)

    def newcomers(self) -> Self:
        """The same users, had they signed up in their last period."""
        elapsed = self.length - 1
        return replace(
            self,
            offset=self.offset + elapsed,
            length=np.ones_like(self.age),
            first=self.first + elapsed,
            age=np.zeros_like(self.age),
        )

    @cached_property
    def origin(self) -> Floats:
        """(5, users) the terms that the mean of the first level is linear in.

        They are a constant, the first period's class above the lowest, whether that period was
        silent, whether signup came before it, and log(1 + age).
        """
        seen, age = self.class_of[self.days[self.offset]], self.age
        return np.array(
            [np.ones(len(age)), np.maximum(seen, 1) - 1, seen == 0, age > 0, np.log1p(age)]
        )

    @property
    def periods(self) -> Ints:
        """Every period from the first entry of any user to the last."""
        return np.arange(self.first.min(), (self.first + self.length).max())

    @property
    def ages(self) -> int:
        """How many ages, from 0, a table needs to cover every entry."""
        return int((self.age + self.length).max())

    @property
    def absence_terms(self) -> Floats:
        """(2, users) the terms of `Parameters.absent`; zero for users who began active."""
        return self.origin[[_INTERCEPT, _LOG_AGE]] * self.origin[_STARTS_SILENT]

    def users(self, parameters: Parameters, since: int) -> Users:
        """The users as kernels read them, with periods counted from `since`."""
        traits = np.exp(parameters.features @ self.features)
        return Users(self.offset, self.length, self.first - since, self.age, traits)

    def distances(self, parameters: Parameters, grid: Floats) -> Floats:
        """(levels, users) each level's distance from the first level's mean, in deviations."""
        return (grid[:, None] - parameters.first @ self.origin) / np.exp(parameters.spread)

    def prior(self, parameters: Parameters, grid: Floats) -> Floats:
        """(levels + 1, users) the distribution of the first level, ending with having left."""
        squares = self.distances(parameters, grid) ** 2
        weights = np.exp((squares.min(axis=0) - squares) / 2)
        absent = self.origin[_STARTS_SILENT] / (1 + np.exp(-parameters.absent @ self.absence_terms))
        return np.vstack([weights * ((1 - absent) / weights.sum(axis=0)), absent])
