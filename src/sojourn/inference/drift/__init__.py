"""Fitting the drift family."""

from sojourn.inference.drift.fitting import fit_drift

__all__ = ["fit_drift"]
