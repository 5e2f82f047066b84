"""Graphs, separation, equivalence and elimination orders. No probabilities."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppl.graphs.graph import Graph

__all__ = ["Graph"]


def __getattr__(name: str) -> Any:
    """`Graph` loads on first use, since exact inference needs only the elimination orders."""
    if name != "Graph":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("ppl.graphs.graph").Graph
