"""Retention forecasts from raw event logs."""
