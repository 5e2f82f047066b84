"""Kernels for Markov chains and linear-Gaussian state-space models: numerics on arrays, in JAX."""
