"""Questions in text: `P(a=x | b=y, do(c=z))`, `E[y]`, and arithmetic on them."""

from ppl.queries.answers import query
from ppl.queries.sensitivities import sensitivity

__all__ = ["query", "sensitivity"]
