"""Cheaper forms of a likelihood's total over many rows. Each has the same value as the sum of the terms."""

from collections.abc import Iterable

import jax

from ppl.inference.rewrites.folding.total import Total
from ppl.program import Program

_FEWEST_ROWS = 128


def find_totals(program: Program, names: Iterable[str]) -> dict[str, Total]:
    """A cheaper total for each of the sites that has one. A gap is left out, as if nothing read it."""
    nodes = (program.nodes[name] for name in names)
    large = [
        node
        for node in nodes
        if node.observation is not None and node.value.size >= _FEWEST_ROWS
        if node.is_evidence and not (node.site.time_shape or node.is_weighted)
    ]
    if not large:
        return {}
    from ppl.inference.rewrites.folding.search import total_of

    with jax.ensure_compile_time_eval():  # the caller may be tracing
        return {node.name: total for node in large if (total := total_of(program, node))}
