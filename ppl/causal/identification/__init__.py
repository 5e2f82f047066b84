"""Whether the observed variables determine a causal quantity, and by which formula."""

from ppl.causal.identification.asking import Estimand, identify

__all__ = ["Estimand", "identify"]
