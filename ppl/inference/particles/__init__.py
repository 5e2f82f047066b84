"""Sequential Monte Carlo and particle MCMC. JAX is imported only when one is run."""
