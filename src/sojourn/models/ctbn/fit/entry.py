"""The registry's way into the learning of a network."""

from sojourn.core.sections import ModelOptions
from sojourn.models.ctbn.fit.learning import fit_network
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.training import Training


def fit_training(training: Training, options: ModelOptions, start: object) -> NetworkModel:
    """Learn from the observations of `training.sample`. No earlier fit is used as a `start`."""
    sample = training.sample
    assert sample.observations
    return fit_network(
        training.variables, sample.observations, sample.key, options, training.threads
    )
