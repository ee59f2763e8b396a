"""Users' files, read as clean events with every row accounted for."""

from sojourn.storage.inputs.events import Events
from sojourn.storage.inputs.listing import InputFile
from sojourn.storage.inputs.plan import Plan, Split, plan_input, read_split

__all__ = ["Events", "InputFile", "Plan", "Split", "plan_input", "read_split"]
