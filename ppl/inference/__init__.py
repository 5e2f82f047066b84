"""From a model and a question to a posterior. JAX is imported only when a model has to be traced."""

from ppl.inference.asking import graph, infer, simulate
from ppl.inference.editing import condition, do
from ppl.inference.engine import Engine

__all__ = ["Engine", "condition", "do", "graph", "infer", "simulate"]
