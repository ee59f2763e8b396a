"""Scores, cross-validation and backtests."""
