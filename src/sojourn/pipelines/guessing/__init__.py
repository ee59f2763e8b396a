"""`sojourn init`: from an export of somebody's data to a job file that runs as it is.

`roles` guesses what each column is, from the patterns in `names` and the evidence in `columns`.
`timing` guesses the period and the horizon, and `draft` writes the guesses as TOML.
"""

from sojourn.pipelines.guessing.draft import Draft, Guess
from sojourn.pipelines.guessing.init import init

__all__ = ["Draft", "Guess", "init"]
