"""Fitting the renewal family."""

from sojourn.inference.renewal.fitting import fit_renewal

__all__ = ["fit_renewal"]
