"""Default inference on kinds of model that the reference posteriors lack."""
