"""Graphs, separation, equivalence and elimination orders. No probabilities."""

from ppl.graphs.graph import Graph

__all__ = ["Graph"]
