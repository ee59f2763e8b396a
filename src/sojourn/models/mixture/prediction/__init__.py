"""What a mixture of Markov chains says about the future."""

from sojourn.models.mixture.prediction.distribution import state_distribution

__all__ = ["state_distribution"]
