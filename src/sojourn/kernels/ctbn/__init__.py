"""Kernels of continuous-time Bayesian networks."""
