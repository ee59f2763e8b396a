"""Fitting the drift family."""

from sojourn.models.drift.fit.fitting import fit_drift

__all__ = ["fit_drift"]
