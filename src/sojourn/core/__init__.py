"""States, time, statistics, config and errors: what every other layer speaks in."""
