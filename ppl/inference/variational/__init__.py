"""Approximating a posterior by optimisation: SVI, Laplace's method and Pathfinder."""
