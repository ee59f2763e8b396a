"""Failures that a user can mend. Each says what happened, where, and what to do."""


class SojournError(Exception):
    """Shown by the command as one message, with no traceback."""

    exit_code = 2


class ConfigError(SojournError):
    """The job asks for something that cannot be done."""


class DataError(SojournError):
    """The input, or a stored file, cannot be used as it is."""


class GateError(SojournError):
    """The result is not fit to publish."""

    exit_code = 3
