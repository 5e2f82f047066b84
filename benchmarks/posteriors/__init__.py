"""Default inference on real posteriors, beside NumPyro, nutpie and Stan."""
