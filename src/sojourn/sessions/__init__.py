"""From the history to users as they stood at a date: their paths, counts and features."""
