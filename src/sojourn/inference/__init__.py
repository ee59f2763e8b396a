"""What every family's fit is built from: passes over users on Dask, and general optimisers."""

from pkgutil import resolve_name
from typing import Any


def __getattr__(name: str) -> Any:
    """`fit` is the manual's name for fitting the paper's mixtures to partitions of users."""
    if name != "fit":
        raise AttributeError(name)
    return resolve_name("sojourn.models.mixture.fit.fitting:fit_mixture")
