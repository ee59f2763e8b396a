"""Continuous-time Bayesian networks, over arrays."""
