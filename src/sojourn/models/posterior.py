"""What is believed of each user's chain, and all that follows from it."""

from dataclasses import dataclass

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.models.mixing import Mixing
from sojourn.models.prediction import state_distribution


@dataclass(frozen=True, eq=False)
class Posterior:
    """For each user, a finite mixture of `Mixing`s on one graph."""

    weights: Floats
    """(users, segments), each row summing to 1."""
    segments: tuple[Mixing, ...]
    state: Ints
    """(users,) where each is now."""
    key: Keys

    def distribution(
        self, horizons: Floats, *, start: Ints | Floats | None = None, seed: int = 0
    ) -> Floats:
        """(users, horizons, states), from `start` or else from where each user is."""
        start = self.state if start is None else start
        return sum(  # type: ignore[return-value]
            weight[:, None, None] * state_distribution(it, start, horizons, key=self.key, seed=seed)
            for weight, it in zip(self.weights.T, self.segments, strict=True)
        )
