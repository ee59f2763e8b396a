"""Users' files, read as clean events with every row accounted for."""

from sojourn.sources.events import Events
from sojourn.sources.listing import InputFile
from sojourn.sources.plan import Plan, Split, plan_input, read_split

__all__ = ["Events", "InputFile", "Plan", "Split", "plan_input", "read_split"]
