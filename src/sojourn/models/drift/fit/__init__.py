"""Fitting the drift family."""
