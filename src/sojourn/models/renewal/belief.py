"""Each user's future: a semi-Markov chain whose odds depend on their history at `as_of`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.core.arrays import Array, Bools, Floats, Ints, Keys
from sojourn.core.graph import Graph
from sojourn.core.statistics import Statistics
from sojourn.kernels.renewal import Chain, Starts, propagate_spells, simulate_spells
from sojourn.models.forecaster import SteppedBelief
from sojourn.models.renewal.anniversaries import COLUMNS, LEVEL, anniversary_kinds
from sojourn.models.renewal.moves import sequences_of, spike_columns
from sojourn.models.renewal.terms import HISTORY, Stick, Terms, history_columns


@dataclass(eq=False)
class RenewalBelief(SteppedBelief):
    """Its probabilities are exact, so they need no seed and no tolerance."""

    graph: Graph
    terms: Terms
    sticks: tuple[Stick, ...]
    statistics: Statistics

    def __post_init__(self) -> None:
        self.state: Ints = self.statistics.state
        self.key: Keys = self.statistics.key

    def propagate(self, steps: int, final: Bools, seed: int, tolerance: float) -> Floats:
        return self._propagate(self._starts, steps, final)

    def simulate(self, steps: int, seed: int) -> Ints:
        out = np.empty((len(self.state), steps), np.uint8)
        if out.size:
            chain, starts = self._chain(self._starts, steps)
            simulate_spells(chain, starts, self.key.copy(), np.uint64(seed), out)
        return out

    def rates(self) -> Floats:
        """(users, states, states) at horizon 1. Other states count as just entered."""
        starts, rows = self._starts, []
        never = np.zeros(len(self.graph.states), np.bool_)
        for state in range(len(never)):
            stays, odds = starts.state == state, starts.odds.copy()
            odds[:, :2] = np.where(stays, odds[:, :2], odds[:, 2:4])
            moved = starts._replace(
                state=np.full_like(starts.state, state),
                duration=np.where(stays, starts.duration, 1),
                odds=odds,
            )
            rows.append(self._propagate(moved, 1, never))
        return np.concatenate(rows, axis=1)

    def columns(self) -> dict[str, Array]:
        return {"periods_in_state": self._starts.duration}

    def _propagate(self, starts: Starts, steps: int, final: Bools) -> Floats:
        out = np.zeros((len(self.state), steps, len(final)))
        if out.size:
            propagate_spells(*self._chain(starts, steps), final, out)
        return np.minimum(out, 1, out=out)

    @cached_property
    def _starts(self) -> Starts:
        sequences, size = sequences_of(self.statistics, self.terms.period), len(self.graph.states)
        users, end = np.arange(len(self.state)), sequences.end
        past = self.terms.past(sequences, users, sequences.offsets[1:] - 1, range(size), size)
        design = self.terms.encoding.design(self.statistics).astype(np.float32)
        ones, features = design[:1], design[1:]
        odds = np.zeros((len(self.sticks), 6, len(users)), np.float32)
        for stick, own in zip(self.sticks, odds, strict=True):
            own[0] = own[2] = stick.effect("intercept", ones) + stick.effect("features", features)
            if stick.coefficients.keys() & HISTORY:
                history = history_columns(stick, past, past.counts[stick.source])
                own[:4] += [stick.effect(block, history) for block in HISTORY]
            for level, on in enumerate(np.eye(2, dtype=np.float32)):
                own[4 + level] = stick.effect("plans", np.vstack([it * features for it in on]))
        state, _, duration, _ = past.spells.astype(np.int64)
        return Starts(state, duration, end - sequences.born, end, odds)

    def _chain(self, starts: Starts, steps: int) -> tuple[Chain, Starts]:
        """The tables that these users need, and the users with their periods as rows of them."""
        terms, sticks, size = self.terms, self.sticks, len(self.graph.states)
        first = int(starts.period.min())
        periods = np.arange(first, starts.period.max() + steps)
        durations = np.arange(starts.duration.max() + steps)
        ages = np.arange(min(starts.age.max() + steps, 2**terms.doublings + 1))
        by_duration, by_age, seasons = (
            terms.curve(durations),
            terms.curve(ages),
            terms.seasons(periods),
        )
        duration, anniversary, age, season = (
            np.zeros((len(sticks), len(it))) for it in (durations, LEVEL, ages, periods)
        )
        last = self.graph.allowed.argmax(axis=1)
        last = np.where(self.graph.allowed.any(axis=1), last, np.arange(size))
        for index, stick in enumerate(sticks):
            duration[index] = stick.effect("duration", by_duration)
            duration[index] += stick.effect("spikes", spike_columns(stick, durations))
            anniversary[index] = stick.effect("anniversary", COLUMNS)
            age[index] = stick.effect("age", by_age)
            season[index] = sum(stick.effect(*it) for it in seasons.items())
            last[stick.source] = stick.rivals[-1]
        chain = Chain(
            np.searchsorted([stick.source for stick in sticks], np.arange(size + 1)),
            np.array([stick.target for stick in sticks], np.int64),
            last,
            np.exp(duration),
            np.exp(anniversary),
            age.T.copy(),
            season.T.copy(),
            terms.fade(np.arange(steps)),
            anniversary_kinds(terms.clock, first, len(periods), len(durations)),
            LEVEL,
        )
        return chain, starts._replace(period=starts.period - first)
