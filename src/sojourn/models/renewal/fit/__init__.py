"""Fitting the renewal family."""
