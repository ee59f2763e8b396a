"""Fitting models to partitions of users, on Dask."""

from sojourn.inference.fitting import fit

__all__ = ["fit"]
