"""From an export to a job file that runs as it is."""

from sojourn.pipelines.guessing.draft import Draft, Guess
from sojourn.pipelines.guessing.init import init

__all__ = ["Draft", "Guess", "init"]
