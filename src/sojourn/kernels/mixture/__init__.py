"""Kernels of the paper's mixtures: likelihoods, and state distributions."""
