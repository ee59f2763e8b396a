"""The drift family's parameters, and the tables that kernels read in their place."""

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

SPACING = 1.2
HIGHEST = 6.0
# A period's class is how many of these its count of active days reaches.
CLASS_BOUNDS = (1, 2, 3, 5)


class Parameters(NamedTuple):
    """On the scale of logarithms and log odds."""

    first: Floats
    """(origin terms,) the mean of the first level."""
    spread: Floats
    """(1,) its log deviation."""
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
    """All that is settled before the parameters are fitted."""

    levels: Annotated[int, Field(ge=2, le=32)]
    classes: Annotated[int, Field(ge=1, le=CLASSES)]
    calendar: SharedTerms
    encoding: Encoding

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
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
        """Views of the first axis."""
        parts, at = {}, 0
        for name, shape in self.shapes.items():
            parts[name] = flat[at : (at := at + math.prod(shape))].reshape(shape + flat.shape[1:])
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
        """(256,) by count of days."""
        bounds = CLASS_BOUNDS[: self.classes]
        return np.searchsorted(bounds, np.arange(256), "right").astype(np.uint8)

    def beyond(self, parameters: Parameters) -> Floats:
        """(classes, levels): the chance of a higher class, having reached each."""
        odds = np.exp(parameters.classes[:-1, None] + parameters.classes[-1] * self.grid)
        return np.vstack([odds / (1 + odds), np.zeros(self.levels)])

    def tables(self, parameters: Parameters, periods: Floats, ages: Floats) -> Tables:
        """`periods` is from `SharedTerms.design`, and `ages` from `age_terms`."""
        odds, moves = np.zeros(self.levels + 2), np.zeros((3, self.levels + 2))
        odds[1:-1], moves[:, 1:-1] = np.exp(self.grid), np.exp(parameters.moves @ self.level_terms)
        moves[DOWN, 1] = moves[UP, -2] = 0
        beyond, classes = self.beyond(parameters), np.ones((self.levels + 2, CLASSES))
        classes[1:-1, : self.classes] = (1 - beyond).T
        classes[1:-1, 1 : self.classes] *= beyond[:-1].cumprod(axis=0).T
        momentum, calendar = np.exp(parameters.momentum[0]), np.exp(periods @ parameters.calendar)
        ageing = np.exp(ages @ parameters.ageing.T)
        return Tables(odds, moves, classes, self.class_of, momentum, calendar, ageing)


def age_terms(ages: int) -> Floats:
    """(ages, terms), from age 0, which is never scored. The first term is 1."""
    age = np.maximum(np.arange(ages), 1.0)
    return np.column_stack([np.ones(ages), np.log(age)])


@dataclass(frozen=True, eq=False)
class Panel:
    """Some users as the family sees them. They are the last axis."""

    days: Ints
    class_of: Ints
    offset: Ints
    length: Ints
    first: Ints
    age: Ints
    """In the first period."""
    features: Floats
    """(columns,)"""

    @classmethod
    def of(cls, statistics: Statistics, structure: Structure) -> Self:
        sequences = sequences_of(statistics, structure.calendar.period)
        # Kernels are compiled for writable arrays, and one read from storage is not.
        days, offset = (
            np.require(sequences.days, np.uint8, ["C", "W"]),
            sequences.offsets[:-1].copy(),
        )
        length, age = np.diff(sequences.offsets), sequences.first - sequences.signup
        features = structure.encoding.design(statistics)[1:]
        return cls(days, structure.class_of, offset, length, sequences.first, age, features)

    def __getitem__(self, users: Ints) -> Self:
        own: tuple[Array, ...] = self.offset, self.length, self.first, self.age, self.features
        return type(self)(self.days, self.class_of, *(it.take(users, axis=-1) for it in own))

    def newcomers(self) -> Self:
        """The same users, had they signed up in their last period."""
        lived, none = self.length - 1, np.zeros_like(self.age)
        offset, first = self.offset + lived, self.first + lived
        return replace(self, offset=offset, length=none + 1, first=first, age=none)

    @cached_property
    def origin(self) -> Floats:
        """(terms,) what the mean of the first level is linear in."""
        seen, age = self.class_of[self.days[self.offset]], self.age
        return np.array(
            [np.ones(len(age)), np.maximum(seen, 1) - 1, seen == 0, age > 0, np.log1p(age)]
        )

    @property
    def periods(self) -> Ints:
        """From the first entry of any user to the last."""
        return np.arange(self.first.min(), (self.first + self.length).max())

    @property
    def ages(self) -> int:
        return int((self.age + self.length).max())

    @property
    def absence_terms(self) -> Floats:
        """(2,) zero for those who were seen in their first period."""
        return self.origin[[0, 4]] * self.origin[2]

    def users(self, parameters: Parameters, since: int) -> Users:
        traits = np.exp(parameters.features @ self.features)
        return Users(self.offset, self.length, self.first - since, self.age, traits)

    def distances(self, parameters: Parameters, grid: Floats) -> Floats:
        """(levels,) from the mean of the first level, in its deviations."""
        return (grid[:, None] - parameters.first @ self.origin) / np.exp(parameters.spread)

    def prior(self, parameters: Parameters, grid: Floats) -> Floats:
        """(levels + 1,) the distribution of the first level, ending with having left."""
        squares = self.distances(parameters, grid) ** 2
        weights = np.exp((squares.min(axis=0) - squares) / 2)
        absent = self.origin[2] / (1 + np.exp(-parameters.absent @ self.absence_terms))
        return np.vstack([weights * ((1 - absent) / weights.sum(axis=0)), absent])
