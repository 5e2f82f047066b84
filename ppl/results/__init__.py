"""Posteriors and their diagnostics. NumPy only."""

from ppl.results.diagnostics import Diagnostics
from ppl.results.posterior import Posterior
from ppl.results.variable import Axis, Variable

__all__ = ["Axis", "Diagnostics", "Posterior", "Variable"]
