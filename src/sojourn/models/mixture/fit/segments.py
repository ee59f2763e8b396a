"""Finite mixtures of any family: restarts on a few users, and the best of them on everyone."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.passes import side_by_side
from sojourn.models.mixture.evidence import batches
from sojourn.models.mixture.fit.em import Climb, ascend
from sojourn.models.mixture.fit.information import MAX_COEFFICIENTS, segment_covariance
from sojourn.models.mixture.fit.objective import TETHER, Estimate, Prior
from sojourn.models.mixture.fit.population import Population

SEARCH_USERS = 8_000
# The first round's restarts, then those that go on; each with its number of passes.
_ROUNDS = (8, 12), (3, 100)
_SEARCH_TOLERANCE = 0.01
# Surplus segments leave long, level ridges, along which many passes would gain next to nothing.
_TOLERANCE, _TOLERANCE_PER_USER = 1e-5, 1e-7
_CANDIDATES = 2, 3, 4, 5, 6, 8, 10, 12, 16, 20
_PATIENCE = 2
_MIN_HELD_OUT = 20


@dataclass(frozen=True, eq=False)
class Segmenter:
    population: Population
    pooled: Estimate
    single: Estimate
    """The fit with one segment, which is `pooled` if there are no features."""
    seed: int

    @cached_property
    def prior(self) -> Prior:
        """Its tether keeps every segment off the boundaries that the pooled fit is not on."""
        penalty = np.array(self.single.penalty or (0, 0))
        return Prior.around(self.pooled, self.population.encoding.columns, TETHER, penalty)

    def fit(self, segments: int) -> Estimate:
        population, layout = self.population, self.population.layout
        encoding, sampled = population.encoding, len(population.sample)
        users = min(sampled, SEARCH_USERS)
        climb = self._search(segments, users)
        ladder = [(population.size, population.everyone(encoding, segments))]
        if users < sampled < population.size:
            ladder.insert(0, (sampled, population.some(slice(None), encoding, segments)))
        for size, sweep in ladder:
            memory = tuple((step, fall * size / users) for step, fall in climb.memory)
            tolerance = _TOLERANCE + _TOLERANCE_PER_USER * size
            climb = ascend(
                sweep, self.prior, layout.width, climb.point, memory, tolerance=tolerance
            )
            users = size

        sizes = -climb.likelihood.hessian[:, -1, 0, 0]
        order = np.argsort(-sizes, kind="stable")
        coefficients = climb.point[order].reshape(layout.shape(segments, encoding.columns))
        coefficients[:, -1] -= coefficients[0, -1].copy()
        covariance = segment_covariance(population, self.prior, coefficients)
        note = f"No standard errors, as the segments have over {MAX_COEFFICIENTS:,} coefficients."
        return Estimate(
            coefficients,
            np.zeros_like(climb.likelihood.hessian) if covariance is None else covariance,
            float(climb.likelihood.value),
            climb.converged,
            self.single.penalty,
            tuple(sizes[order] / sizes.sum()),
            (note,) if covariance is None else (),
        )

    def choose(self, most: int) -> tuple[int, str]:
        """How many segments, and a sentence on why. More must gain over a standard error."""
        sample = self.population.sample
        trained = min(len(sample) * 2 // 3, SEARCH_USERS)
        held_out = sample[trained : 2 * trained]
        if len(held_out) < _MIN_HELD_OUT:
            return 1, "Chose 1 segment, as there are too few users to hold any out."

        def scores(segments: int) -> Floats:
            layout, encoding = self.population.layout, self.population.encoding
            point = self._search(segments, trained).point
            coefficients = point.reshape(layout.shape(segments, encoding.columns))
            parts = batches(held_out, layout, encoding, segments)
            return np.hstack([batch.membership(coefficients).scores for batch in parts])

        best, failures, tried = 1, 0, {1: scores(1)}
        for segments in _CANDIDATES:
            if failures == _PATIENCE or segments > most:
                break
            tried[segments] = scores(segments)
            gain = tried[segments] - tried[best]
            better = gain.mean() > gain.std() / np.sqrt(len(gain)) + 1e-6
            best, failures = (segments, 0) if better else (best, failures + 1)
        listed = ", ".join(f"{it.mean():.3f} with {count}" for count, it in tried.items())
        return best, (
            f"Chose {best} segment{'s' * (best > 1)} on {len(held_out):,} held-out users, "
            f"whose mean log-likelihood was {listed}."
        )

    def _search(self, segments: int, users: int) -> Climb:
        """The best of the restarts, on the sample's first users."""
        population = self.population
        sweep = population.some(slice(users), population.encoding, segments, threaded=False)
        climb = partial(
            ascend, sweep, self.prior, population.layout.width, tolerance=_SEARCH_TOLERANCE
        )
        restarts = _ROUNDS[0][0] if segments > 1 else 1
        starts = [partial(climb, self._start(segments, restart)) for restart in range(restarts)]
        for kept, evaluations in _ROUNDS:
            work = [partial(start, evaluations=evaluations) for start in starts[:kept]]
            climbs = sorted(side_by_side(work, population.threads), key=lambda it: -it.value)
            starts = [partial(climb, it.point, it.memory) for it in climbs]
        return climbs[0]

    def _start(self, segments: int, restart: int) -> Floats:
        """The pooled fit, with some of each spread traded for random differences in level."""
        random = np.random.default_rng([self.seed, segments, restart])
        shift = np.zeros(self.population.layout.shape(segments, self.population.encoding.columns))
        levels = shift[:, :-1, 1:, 0]
        levels[:], shift[:, :-1, 0, 0] = random.normal(size=levels.shape), -1
        return self.prior.center + self.prior.free * shift.reshape(segments, *self.prior.free.shape)
