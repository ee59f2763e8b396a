"""Whether the spells in a log's first period began then, as at a launch, or at earlier times."""

import numpy as np
from scipy.special import xlogy

from sojourn.models.renewal.anniversaries import LEVEL
from sojourn.models.renewal.moves import Moves

# Longer durations share the cell of this one.
_LONGEST = 40
# Each cell's hazard is drawn to its state's by this many imagined ends.
_PRIOR_ENDS = 5
# In units of log-likelihood. Short of this, a log is taken at its word.
_MARGIN = 5


def date_spells(moves: Moves) -> Moves:
    """Undate the first spells if a steady hazard explains their ends better than the clock does.

    The clock is read from all other spells, as a hazard by state, duration and anniversary.
    """
    terms = moves.terms.model_copy(update={"undated": int(moves.sequences.first.min())})
    # By whether a spell ends, whether it is a first one, its state, duration and anniversary.
    shape = 2, 2, moves.size + 1, _LONGEST + 1, len(LEVEL)
    group = (2 * (moves.source != moves.target) + moves.undated(terms)) * shape[2] + moves.source
    cell = (group * shape[3] + np.minimum(moves.duration, _LONGEST)) * shape[4] + moves.kind
    # Scaled so that the weighted counts hold about as much evidence as the sample does.
    weights = moves.weights * moves.weights.sum() / (moves.weights @ moves.weights)
    counts = np.bincount(cell, weights[moves.user], np.prod(shape))
    counts = counts.reshape(*shape[:3], -1)[:, :, :-1]
    exposure, first_exposure = counts.sum(axis=0)
    ended, first_ended = counts[1]

    rate = ended.sum(axis=1, keepdims=True) / np.maximum(exposure.sum(axis=1, keepdims=True), 1)
    ratio = (ended + _PRIOR_ENDS) / (rate * exposure + _PRIOR_ENDS)
    mean = (ratio * first_exposure).sum(axis=1) / np.maximum(first_exposure.sum(axis=1), 1)
    gain = xlogy(first_ended, ratio).sum() - xlogy(first_ended.sum(axis=1), mean).sum()
    return moves.under(terms) if gain < -_MARGIN else moves
