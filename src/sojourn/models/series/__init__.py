"""A series over periods, such as log signups or the log odds that all users share, and its future.

The series is the calendar's effects, plus a level that wanders, a damped slope, a swing that fades,
and noise.
"""

from sojourn.models.series.fitting import Kind, SeriesFit, fit_series
from sojourn.models.series.model import Series
from sojourn.models.series.robust import running_median

__all__ = ["Kind", "Series", "SeriesFit", "fit_series", "running_median"]
