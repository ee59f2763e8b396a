"""The registry's way into the fit of a mixture, and what `auto` adds for moves not yet seen."""

from dataclasses import replace

import numpy as np

from sojourn.core.sections import ModelOptions
from sojourn.models.mixture.fit.fitting import fit_mixture
from sojourn.models.mixture.model import MixtureModel
from sojourn.models.training import Training


def fit_training(training: Training, options: ModelOptions, start: object) -> MixtureModel:
    """Fit to all the users of `training`. The fit is quick from scratch, so `start` is unused."""
    if options.family != "auto":
        return fit_mixture(training.partitions, training.graph, options, threads=training.threads)
    model = fit_mixture(training.partitions, training.possible, options, threads=training.threads)
    return _allow_unseen_moves(model, training)


def _allow_unseen_moves(model: MixtureModel, training: Training) -> MixtureModel:
    """Between them, a state's unseen moves get about the chance of half an occurrence."""
    layout, source = model.layout, model.graph.edges[:, 0]
    unseen_moves = (training.possible.allowed & ~training.graph.allowed).sum(axis=1)
    exposure = np.where(training.exposure > 0, training.exposure, np.inf)
    limit = np.log(2 * np.maximum(unseen_moves, 1) * exposure)[source]

    coefficients = model.coefficients.copy()
    levels = coefficients[:, layout.block, layout.line, 0]
    has_unseen = (training.possible.allowed != training.graph.allowed).any(axis=1)
    widened = np.isinf(levels) & has_unseen[source]
    coefficients[:, layout.block, layout.line, 0] = np.where(
        widened, np.sign(levels) * limit, levels
    )
    notes = model.notes
    if widened.any():
        notes = tuple(note for note in notes if not note.startswith("Allowed but never"))
    return replace(model, coefficients=coefficients, notes=notes)
