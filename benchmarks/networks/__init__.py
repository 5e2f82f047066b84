"""Exact inference on real Bayesian networks, beside pyAgrum and pgmpy."""
