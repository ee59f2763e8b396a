"""Kernels of Gibbs sampling, which redraws a block of variables given all the others."""
