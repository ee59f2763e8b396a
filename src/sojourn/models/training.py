"""Every family behind one call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sojourn.core.arrays import Floats
from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.statistics import Statistics
from sojourn.inference.passes import Partition
from sojourn.models.forecaster import Forecaster
from sojourn.models.mixture.fit.fitting import fit_mixture
from sojourn.models.mixture.model import MixtureModel


@dataclass(frozen=True, eq=False)
class Training:
    """Users to fit to, and what they were seen to do."""

    partitions: Sequence[Partition]
    sample: Statistics | None
    """With sequences, for the families that need them."""
    graph: Graph
    possible: Graph
    """The same, with the moves that have not been seen but could be."""
    exposure: Floats
    """(states,) over all the users."""
    threads: int | None

    def fit(self, options: ModelOptions, start: Any = None) -> Forecaster:
        """`auto` here is the paper's mixture, with a small chance of each possible move."""
        # Our own threads fill the cores, and those of the BLAS would only spin against them.
        with threadpool_limits(1, "blas"):
            return self._fit(options, start)

    def _fit(self, options: ModelOptions, start: Any) -> Forecaster:
        # Imported late, because a run needs only one of these and each takes time to load.
        if options.family == "drift":
            from sojourn.models.drift.fit import fit_drift

            assert self.sample
            return fit_drift(self.sample, self.graph, options, threads=self.threads, start=start)
        if options.family == "renewal":
            from sojourn.models.renewal.fit import fit_renewal

            assert self.sample
            return fit_renewal(
                self.sample, self.possible, options, threads=self.threads, start=start
            )
        if options.family != "auto":
            return fit_mixture(self.partitions, self.graph, options, threads=self.threads)
        return self._unseen_moves(
            fit_mixture(self.partitions, self.possible, options, threads=self.threads)
        )

    def _unseen_moves(self, model: MixtureModel) -> MixtureModel:
        """Between them, a state's unseen moves get about the chance of half an occurrence."""
        layout, coefficients = model.layout, model.coefficients.copy()
        source = model.graph.edges[:, 0]
        levels = coefficients[:, layout.block, layout.line, 0]
        unseen = np.maximum((self.possible.allowed & ~self.graph.allowed).sum(axis=1), 1)
        exposure = self.exposure[source]
        limit = np.log(2 * unseen[source] * np.where(exposure > 0, exposure, np.inf))
        widened = (
            np.isinf(levels) & (self.possible.allowed != self.graph.allowed).any(axis=1)[source]
        )
        coefficients[:, layout.block, layout.line, 0] = np.where(
            widened, np.sign(levels) * limit, levels
        )
        notes = [
            it for it in model.notes if not (widened.any() and it.startswith("Allowed but never"))
        ]
        return replace(model, coefficients=coefficients, notes=tuple(notes))
