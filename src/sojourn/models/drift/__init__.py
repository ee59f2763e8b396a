"""Users who drift between hidden levels of activity, and who may leave for good."""

from sojourn.models.drift.loading import load_drift
from sojourn.models.drift.model import DriftModel

__all__ = ["DriftModel", "load_drift"]
