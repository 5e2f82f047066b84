"""The size of a causal effect, from a table and a graph."""

from ppl.causal.estimation.asking import effect
from ppl.causal.estimation.implications import check_graph
from ppl.causal.estimation.result import Effect

__all__ = ["Effect", "check_graph", "effect"]
