"""Each user's past, period by period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, owners, ranges
from sojourn.core.time import Clock


@dataclass(frozen=True, eq=False)
class Sequences:
    """The histories of some users, laid end to end. An entry is one user in one period.

    User u has the entries from `offsets[u]` up to `offsets[u + 1]`, in consecutive periods.
    """

    clock: Clock
    first: Ints
    """(users,) int64: the period of the first entry, as `clock` numbers them."""
    signup: Ints
    """(users,) int64: the period of signup, which is `first` or earlier."""
    offsets: Ints
    """(users + 1,) int64."""
    states: Ints
    """(entries,) uint8."""
    days: Ints
    """(entries,) uint8: distinct days with an event; on a numeric axis, distinct times."""
    amounts: Floats | None = None
    """(entries,) float32, if the job has an amount."""

    @property
    def end(self) -> Ints:
        """(users,) the period after the last entry, which is that of horizon 1."""
        return self.first + np.diff(self.offsets)

    @property
    def user(self) -> Ints:
        """(entries,) the index of the user that each entry belongs to."""
        return owners(self.offsets)

    @property
    def period(self) -> Ints:
        """(entries,) the period of each entry, as `clock` numbers them."""
        return ranges(self.first, np.diff(self.offsets))

    def __getitem__(self, users: Array | slice) -> Self:
        return self.shortened(users, np.diff(self.offsets)[users])

    def shortened(self, users: Array | slice, lengths: Ints) -> Self:
        """The chosen `users`, each with only their first `lengths` entries."""
        kept = ranges(self.offsets[:-1][users], lengths)
        return replace(
            self,
            first=self.first[users],
            signup=self.signup[users],
            offsets=np.append(0, np.cumsum(lengths)),
            states=self.states[kept],
            days=self.days[kept],
            amounts=None if self.amounts is None else self.amounts[kept],
        )

    def without(self, periods: Ints) -> Self:
        """Close the gap that leaving out some periods makes, by moving what came before it later.

        Days are left out by whole weeks, so that each keeps its weekday. A user who has no other
        entry keeps their first.
        """
        if self.clock.period == "day":
            periods = _whole_weeks(periods)
        kept, starts = ~np.isin(self.period, periods), self.offsets[:-1]
        kept[starts] |= ~np.logical_or.reduceat(kept, starts)
        lengths = np.add.reduceat(kept, starts, dtype=np.int64)
        return replace(
            self,
            first=self.end - lengths,
            offsets=np.append(0, np.cumsum(lengths)),
            states=self.states[kept],
            days=self.days[kept],
            amounts=None if self.amounts is None else self.amounts[kept],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name, values in vars(parts[0]).items()
            if isinstance(values, np.ndarray)
        }
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return replace(parts[0], **columns | {"offsets": np.append(0, np.cumsum(lengths))})  # type: ignore[arg-type]


def _whole_weeks(days: Ints) -> Ints:
    """These days and those just before them, in runs of seven."""
    chosen: list[int] = []
    for day in days[::-1].tolist():
        if not chosen or day < chosen[-1]:
            chosen += range(day, day - 7, -1)
    return np.array(chosen)
