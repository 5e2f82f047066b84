"""Learning a model's parameters from data."""

from ppl.learning.fitting import Fit, fit

__all__ = ["Fit", "fit"]
