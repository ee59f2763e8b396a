"""The family for state logs and spells: each move is a regression on a renewal clock."""

from sojourn.models.renewal.loading import load_renewal
from sojourn.models.renewal.model import RenewalModel

__all__ = ["RenewalModel", "load_renewal"]
