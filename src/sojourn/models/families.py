"""Reading a saved model of any family."""

from pkgutil import resolve_name
from typing import Any

from sojourn.models.forecaster import Forecaster
from sojourn.models.mixture.loading import load_mixture

# By name, because a run needs only one of these and each takes time to import.
_LOADERS = {
    "drift": "sojourn.models.drift:load_drift",
    "renewal": "sojourn.models.renewal:load_renewal",
    "ctbn": "sojourn.models.ctbn.model:load_network_model",
}


def load_forecaster(content: dict[str, Any]) -> Forecaster:
    """The inverse of `Forecaster.to_dict`."""
    loader = _LOADERS.get(str(content.get("family")))
    return resolve_name(loader)(content) if loader else load_mixture(content)
