"""Beam transforms, which you can put in your own pipelines, and the plain functions they wrap."""

import logging
from importlib import import_module
from typing import Any

# On import Beam warns that BigQuery is absent, and in doing so configures the root logger.
_silence = logging.NullHandler()
logging.root.addHandler(_silence)
try:
    from sojourn.transforms.summarize import ReadStatistics, Summarize
finally:
    logging.root.removeHandler(_silence)

__all__ = ["Forecast", "ReadStatistics", "Summarize"]


def __getattr__(name: str) -> Any:
    """Import `Forecast` on first use, since summarize should not wait for the models to load."""
    if name != "Forecast":
        raise AttributeError(name)
    return import_module("sojourn.transforms.forecast").Forecast
