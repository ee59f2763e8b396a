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
_TASK_SIZE = 2**17


class Evaluation(NamedTuple):
    """The log-likelihood at one point, with its derivatives by the flat vector of parameters."""

    value: float
    gradient: Floats
    information: Floats
    """Among the free parameters, the sum of the outer products of users' gradients; or zero if it
    was not asked for."""


class Likelihood:
    """The log-likelihood of a panel, as a function of the flat vector of parameters.

    Users whom the model cannot tell apart are evaluated once, and weighted by their number of
    `copies`. The rest are sorted by length and cut into batches for threads.
    """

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
        self.periods = structure.calendar.design(panel.periods)
        self.ages = age_terms(panel.ages)
        task = np.cumsum(panel.length[rows][::NARROW] + 16) * NARROW // _TASK_SIZE
        cuts = [0, *NARROW * (1 + np.flatnonzero(np.diff(task))), len(rows)]
        self.batches = [(panel[rows[a:b]], weights[a:b]) for a, b in pairwise(cuts)]

    def __call__(self, point: Floats, information: bool = False) -> Evaluation:
        parameters = self.structure.split(point)
        tables = self.structure.tables(parameters, self.periods, self.ages)
        work = [
            partial(self._evaluate_batch, parameters, tables, *batch, information)
            for batch in self.batches
        ]
        parts = run_in_parallel(work, self.threads)
        return Evaluation(*(np.sum(field, axis=0) for field in zip(*parts, strict=True)))

    def _evaluate_batch(
        self, parameters: Parameters, tables: Tables, panel: Panel, copies: Floats, per_user: bool
    ) -> Evaluation:
        """One batch's share. Gradients are kept `per_user` only if the information is wanted."""
        structure, count = self.structure, len(copies)
        levels, grid = structure.levels, structure.grid
        covered = slice(panel.periods[0] - self.since, panel.periods[-1] + 1 - self.since)
        tables = tables._replace(calendar=tables.calendar[covered])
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

        def as_slopes(rows: Floats) -> Slopes:
            parts = zip(pairwise(ends), shapes, strict=True)
            return Slopes(*(rows[a:b].reshape(*shape, -1) for (a, b), shape in parts))

        rows, scores = np.zeros((ends[-1], count)), np.empty(count)
        slopes, log_age = as_slopes(rows), self.ages[:, 1].copy()
        forward = new_forward_buffer(panel.length[0], levels)
        differentiate(tables, users, panel.days, log_age, prior.copy(), scores, forward, slopes)
        flat = np.empty((structure.size, count if per_user else 1))
        gradients = structure.split(flat)
        summed = slopes if per_user else as_slopes(rows @ copies)
        self._shared_gradients(parameters, summed, self.periods[covered], gradients)
        for part, slope in _first_level_gradients(
            parameters, panel, grid, prior, slopes.first
        ).items():
            getattr(gradients, part)[:] = slope if per_user else (slope @ copies)[..., None]
        channels = slopes.ageing[:, 0]
        if not per_user:
            gradients.features[..., 0] = (channels * copies) @ panel.features.T
            return Evaluation(float(scores @ copies), flat[:, 0], np.zeros(()))
        np.multiply(channels[:, None], panel.features, out=gradients.features)
        # It only steers the ascent and gives standard errors, so single precision is enough.
        weighted = flat.astype(np.float32)[self.free]
        weighted *= np.sqrt(copies, dtype=np.float32)
        information = (weighted @ weighted.T).astype(np.float64)
        return Evaluation(float(scores @ copies), flat @ copies, information)

    def _shared_gradients(
        self, parameters: Parameters, slopes: Slopes, periods: Floats, out: Parameters
    ) -> None:
        """Fill `out` by the chain rule from the tables, which is the same for every user."""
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


def _first_level_gradients(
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
