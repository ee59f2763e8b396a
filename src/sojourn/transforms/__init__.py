"""Beam transforms, which you can put in your own pipelines, and the plain functions they wrap."""

import logging

# On import Beam warns that BigQuery is absent, and in doing so configures the root logger.
logging.root.addHandler(_silence := logging.NullHandler())
try:
    from sojourn.transforms.forecast import Forecast
    from sojourn.transforms.summarize import ReadStatistics, Summarize
finally:
    logging.root.removeHandler(_silence)

__all__ = ["Forecast", "ReadStatistics", "Summarize"]
