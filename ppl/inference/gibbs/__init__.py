"""Gibbs sampling: on tables with NumPy, and in turns with NUTS where a model has no tables."""
