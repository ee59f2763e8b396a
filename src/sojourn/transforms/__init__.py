"""Beam transforms, which you can put in your own pipelines, and the plain functions they wrap."""

import logging
from importlib import import_module
from typing import Any

# On import Beam warns that BigQuery is absent, and in doing so configures the root logger.
logging.root.addHandler(_silence := logging.NullHandler())
try:
    from sojourn.transforms.summarize import ReadStatistics, Summarize
finally:
    logging.root.removeHandler(_silence)

__all__ = ["Forecast", "ReadStatistics", "Summarize"]


def __getattr__(name: str) -> Any:
    """`Forecast` brings in the models, which summarize should not wait for."""
    if name != "Forecast":
        raise AttributeError(name)
    return import_module("sojourn.transforms.forecast").Forecast
