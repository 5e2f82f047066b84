"""Whether the observed variables determine a causal quantity, and by which formula."""

from ppl.causal.identification.asking import identify
from ppl.causal.identification.estimand import Estimand

__all__ = ["Estimand", "identify"]
