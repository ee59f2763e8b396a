"""Fitting several segments: random restarts on a few users, then the best of them on everyone."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.passes import run_in_parallel
from sojourn.models.mixture.evidence import batches
from sojourn.models.mixture.fit.em import Climb, ascend
from sojourn.models.mixture.fit.information import MAX_COEFFICIENTS, segment_covariance
from sojourn.models.mixture.fit.objective import TETHER, Estimate, Prior
from sojourn.models.mixture.fit.population import Population
from sojourn.models.mixture.layout import FIRST_LEVEL_LINE, INTERCEPT, SCALE_LINE, WEIGHT_BLOCK

SEARCH_USERS = 8_000
# The first round's restarts, then those that go on; each with its number of passes.
_ROUNDS = (8, 12), (3, 100)
_SEARCH_TOLERANCE = 0.01
# Surplus segments leave long, level ridges, along which many passes would gain next to nothing.
_TOLERANCE = 1e-5
_TOLERANCE_PER_USER = 1e-7
_SEGMENT_COUNTS = 2, 3, 4, 5, 6, 8, 10, 12, 16, 20
# Choosing stops after this many counts in a row fail to beat the best.
_PATIENCE = 2
_MIN_HELD_OUT = 20


@dataclass(frozen=True, eq=False)
class SegmentFitter:
    """Fits a given number of segments, or chooses the number on held-out users."""

    population: Population
    pooled: Estimate
    single: Estimate
    """The fit with one segment, which is `pooled` if there are no features."""
    seed: int

    @cached_property
    def prior(self) -> Prior:
        """Each segment's prior, which keeps it off the boundaries that `pooled` is not on."""
        penalty = np.array(self.single.penalty or (0, 0))
        return Prior.around(self.pooled, self.population.encoding.columns, TETHER, penalty)

    def fit(self, segments: int) -> Estimate:
        """Fit that many segments to everyone, and order them by size, largest first."""
        population = self.population
        layout = population.layout
        encoding = population.encoding
        sampled = len(population.sample)
        users = min(sampled, SEARCH_USERS)
        climb = self._search(segments, users)
        stages = [(population.size, population.sweep_everyone(encoding, segments))]
        if users < sampled < population.size:
            stages.insert(0, (sampled, population.sweep_sample(slice(None), encoding, segments)))
        for size, sweep in stages:
            # Gradients grow with the number of users, so the memory is scaled to match.
            memory = tuple((step, fall * size / users) for step, fall in climb.memory)
            tolerance = _TOLERANCE + _TOLERANCE_PER_USER * size
            climb = ascend(
                sweep, self.prior, layout.width, climb.point, memory, tolerance=tolerance
            )
            users = size

        sizes = -climb.likelihood.hessian[:, WEIGHT_BLOCK, 0, 0]
        order = np.argsort(-sizes, kind="stable")
        coefficients = climb.point[order].reshape(layout.shape(segments, encoding.columns))
        coefficients[:, WEIGHT_BLOCK] -= coefficients[0, WEIGHT_BLOCK].copy()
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
        """Return the best number of segments up to `most`, and a sentence on why.

        A larger number must raise the held-out log-likelihood by more than its standard error.
        """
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

        best = 1
        failures = 0
        tried = {1: scores(1)}
        for segments in _SEGMENT_COUNTS:
            if failures == _PATIENCE or segments > most:
                break
            tried[segments] = scores(segments)
            gain = tried[segments] - tried[best]
            better = gain.mean() > gain.std() / np.sqrt(len(gain)) + 1e-6
            if better:
                best = segments
                failures = 0
            else:
                failures += 1
        listed = ", ".join(f"{tried[count].mean():.3f} with {count}" for count in tried)
        noun = "segments" if best > 1 else "segment"
        return best, (
            f"Chose {best} {noun} on {len(held_out):,} held-out users, "
            f"whose mean log-likelihood was {listed}."
        )

    def _search(self, segments: int, users: int) -> Climb:
        """Return the best of the restarts, on the sample's first `users`."""
        population = self.population
        sweep = population.sweep_sample(slice(users), population.encoding, segments, threaded=False)
        climb = partial(
            ascend, sweep, self.prior, population.layout.width, tolerance=_SEARCH_TOLERANCE
        )
        first_round_size, _ = _ROUNDS[0]
        restarts = first_round_size if segments > 1 else 1
        starts = [partial(climb, self._start(segments, restart)) for restart in range(restarts)]
        for kept, evaluations in _ROUNDS:
            work = [partial(start, evaluations=evaluations) for start in starts[:kept]]
            climbs = sorted(
                run_in_parallel(work, population.threads), key=lambda result: -result.value
            )
            starts = [partial(climb, result.point, result.memory) for result in climbs]
        return climbs[0]

    def _start(self, segments: int, restart: int) -> Floats:
        """Return the pooled fit, with part of each spread traded for random shifts in level."""
        random = np.random.default_rng([self.seed, segments, restart])
        shift = np.zeros(self.population.layout.shape(segments, self.population.encoding.columns))
        levels = shift[:, :WEIGHT_BLOCK, FIRST_LEVEL_LINE:, INTERCEPT]
        levels[:] = random.normal(size=levels.shape)
        shift[:, :WEIGHT_BLOCK, SCALE_LINE, INTERCEPT] = -1
        return self.prior.center + self.prior.free * shift.reshape(segments, *self.prior.free.shape)
