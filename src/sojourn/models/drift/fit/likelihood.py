"""The drift family's log-likelihood of a sample, with its gradient and information."""

import math
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.passes import run_in_parallel
from sojourn.kernels.drift.filtering import Tables, new_forward_buffer
from sojourn.kernels.drift.gradient import Slopes, differentiate
from sojourn.kernels.drift.merging import fingerprints
from sojourn.kernels.lanes import NARROW
from sojourn.models.drift.fit.priors import prior_of
from sojourn.models.drift.structure import Panel, Parameters, Structure, age_terms

# A task's user-periods: about two milliseconds, which repays the cost of scheduling it.
_TASK = 2**17


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    information: Floats
    """Among the free parameters, the sum of the outer products of users' gradients; or zero if it
    was not asked for."""


class Likelihood:
    def __init__(self, panel: Panel, structure: Structure, threads: int | None) -> None:
        self.structure, self.threads = structure, threads
        traits = np.vstack([panel.first, panel.age, panel.features]).view(np.uint64)
        hashes = fingerprints(panel.days, panel.class_of, panel.offset, panel.length, traits)
        _, rows, copies = np.unique(hashes, return_index=True, return_counts=True)
        # Ties are in the order of the hashes, so the order of the users changes no sum.
        order = np.argsort(-panel.length[rows], kind="stable")
        rows, weights = rows[order], copies[order].astype(float)
        self.free = prior_of(structure).free
        self.since = int(panel.periods[0])
        self.periods, self.ages = structure.calendar.design(panel.periods), age_terms(panel.ages)
        task = np.cumsum(panel.length[rows][::NARROW] + 16) * NARROW // _TASK
        cuts = [0, *NARROW * (1 + np.flatnonzero(np.diff(task))), len(rows)]
        self.batches = [(panel[rows[a:b]], weights[a:b]) for a, b in pairwise(cuts)]

    def __call__(self, point: Floats, information: bool = False) -> Evaluation:
        parameters = self.structure.split(point)
        tables = self.structure.tables(parameters, self.periods, self.ages)
        work = [partial(self._batch, parameters, tables, *it, information) for it in self.batches]
        parts = run_in_parallel(work, self.threads)
        return Evaluation(*(np.sum(it, axis=0) for it in zip(*parts, strict=True)))

    def _batch(
        self, parameters: Parameters, tables: Tables, panel: Panel, copies: Floats, each: bool
    ) -> Evaluation:
        structure, count, grid = self.structure, len(copies), self.structure.grid
        levels = structure.levels
        own = slice(panel.periods[0] - self.since, panel.periods[-1] + 1 - self.since)
        tables = tables._replace(calendar=tables.calendar[own])
        users, prior = panel.users(parameters, panel.periods[0]), panel.prior(parameters, grid)
        shapes = (
            (levels + 1,),
            (3, levels),
            (structure.classes, levels),
            (3, self.ages.shape[1]),
            (),
            (len(tables.calendar),),
        )
        ends = np.cumsum([0, *map(math.prod, shapes)])

        def named(rows: Floats) -> Slopes:
            parts = zip(pairwise(ends), shapes, strict=True)
            return Slopes(*(rows[a:b].reshape(*shape, -1) for (a, b), shape in parts))

        rows, scores = np.zeros((ends[-1], count)), np.empty(count)
        slopes, log_age = named(rows), self.ages[:, 1].copy()
        forward = new_forward_buffer(panel.length[0], levels)
        differentiate(tables, users, panel.days, log_age, prior.copy(), scores, forward, slopes)
        gradients = structure.split(flat := np.empty((structure.size, count if each else 1)))
        summed = slopes if each else named(rows @ copies)
        self._shared(parameters, summed, self.periods[own], gradients)
        for part, slope in _personal(parameters, panel, grid, prior, slopes.first).items():
            getattr(gradients, part)[:] = slope if each else (slope @ copies)[..., None]
        channels = slopes.ageing[:, 0]
        if not each:
            gradients.features[..., 0] = (channels * copies) @ panel.features.T
            return Evaluation(float(scores @ copies), flat[:, 0], np.zeros(()))
        np.multiply(channels[:, None], panel.features, out=gradients.features)
        # It only steers the ascent and gives standard errors, so single precision is enough.
        weighted = flat.astype(np.float32)[self.free]
        weighted *= np.sqrt(copies, dtype=np.float32)
        information = (weighted @ weighted.T).astype(np.float64)
        return Evaluation(float(scores @ copies), flat @ copies, information)

    def _shared(
        self, parameters: Parameters, slopes: Slopes, periods: Floats, out: Parameters
    ) -> None:
        """The chain rule from the tables, which is the same for every user."""
        structure = self.structure
        out.moves[:] = structure.level_terms @ slopes.moves
        out.ageing[:], out.momentum[:] = slopes.ageing, slopes.momentum
        out.calendar[:] = periods.T @ slopes.calendar
        out.classes[:] = 0
        beyond, reached = structure.beyond(parameters), slopes.classes[-1]
        for rank in reversed(range(structure.classes - 1)):
            passed, reached = reached, reached + slopes.classes[rank]
            excess = passed - beyond[rank, :, None] * reached
            out.classes[rank] = excess.sum(axis=0)
            out.classes[-1] += structure.grid @ excess


def _personal(
    parameters: Parameters,
    panel: Panel,
    grid: Floats,
    prior: Floats,
    posterior: Floats,
) -> dict[str, Floats]:
    """Each user's gradient by the parameters that act on their first level."""
    excess = posterior[:-1] - prior[:-1] * (posterior[:-1].sum(axis=0) / prior[:-1].sum(axis=0))
    distances = panel.distances(parameters, grid)
    excess *= distances
    return {
        "first": panel.origin * (excess.sum(axis=0) / np.exp(parameters.spread)),
        "spread": (excess * distances).sum(axis=0, keepdims=True),
        "absent": panel.absence_terms * (posterior[-1] - prior[-1]),
    }
