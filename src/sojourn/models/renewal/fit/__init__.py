"""Fitting the renewal family."""

from sojourn.models.renewal.fit.fitting import fit_renewal

__all__ = ["fit_renewal"]
