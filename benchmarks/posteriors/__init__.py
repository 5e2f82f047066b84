"""Default inference on real posteriors, beside NumPyro and nutpie."""
