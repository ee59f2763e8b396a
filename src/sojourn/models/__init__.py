"""The model families and simulation, over arrays."""

from sojourn.models.loading import load_model
from sojourn.models.model import Model

__all__ = ["Model", "load_model"]
