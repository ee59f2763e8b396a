"""The measures: each is some sums over users, and the tables that are made from those sums."""
