"""The rewrite that takes finite discrete sites out of the density that a sampler follows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from ppl.core.names import listing
from ppl.handlers.site import map_steps
from ppl.inference.rewrites import Unsummable
from ppl.inference.rewrites.removal import Removal
from ppl.inference.rewrites.summing.sums import AUDITED_ROWS, Sum
from ppl.inference.rewrites.summing.variables import sites_read
from ppl.program import Node, Program
from ppl.program.evaluation import stage
from ppl.program.slicing import used_by
from ppl.program.unconstrained import Unconstrained


def sum_out(program: Program, names: Collection[str]) -> list[Removal]:
    """The removal of every finite latent site from the terms of `names`, if there is any such site."""
    unknowns = program.unknowns(names)
    finite = {node.name for node in unknowns if node.is_finite}
    if not finite:
        return []
    for node in unknowns:
        if not node.is_finite:
            require_support_apart(program, node, finite, counts=True)
    others = [node for node in program.unknowns(program.ancestors(names)) if not node.is_finite]
    total = Sum(program, names, unknowns)
    removal = SummedOut(total)
    if all(node.law.has_density and not node.is_discrete for node in others):
        total.audit(_random_values(program, others))
    return [removal]


class SummedOut(Removal):
    def __init__(self, total: Sum) -> None:
        self.total, self.plan = total, total.plan
        self.removed = tuple(total.variables.numbers)
        self.absorbed = frozenset(terms.node.name for terms in total.terms)
        self.explanation = (
            f"Summed out exactly, being finite: {describe_steps(total)}. Their draws were then taken from "
            "their joint distribution given each draw of the other sites."
        )

    def log_marginal(self, values: Mapping[str, Any]) -> Array:
        return self.plan.total(self.total.tables(values))

    def recover(self, values: Mapping[str, Any], key: Array) -> dict[str, Array]:
        return self.total.sites(self.plan.choose(self.total.tables(values), key))


def describe_steps(total: Sum) -> str:
    """Which sites the plan eliminates in which manner."""
    steps = total.plan.steps
    turn = np.zeros(len(total.variables) + 1, int)
    for number, step in enumerate(steps, 1):
        turn[step.own] = number
    turn[-1] = 0
    manners: dict[str, list[str]] = {}
    for name, own in total.variables.numbers.items():
        turns = np.setdiff1d(turn[own], 0)
        manner = steps[turns[0] - 1].manner if len(turns) == 1 else "in rounds, since elements interact"
        manners.setdefault(manner if own.size > 1 else "over all values", []).append(name)
    return "; ".join(f"{listing(names)} {manner}" for manner, names in manners.items())


def require_support_apart(program: Program, node: Node, finite: set[str], counts: bool = False) -> None:
    """Coordinates, which `counts` may have too, cannot follow a support that differs from case to case."""
    inputs = program.inputs_of(node)
    if node.law.fixed is not None or (node.is_discrete and not counts) or finite.isdisjoint(inputs):
        return

    def ends(*parameters: Any) -> Any:
        law, steps = node.layout.unflatten(parameters), np.zeros(node.site.time_shape)
        return map_steps(lambda each, _: jax.tree.leaves(each.support), law, node.site.varying, steps)

    block = stage(ends, *(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in node.parameters)).block
    used = used_by(block)
    bounding = [value for value, own in zip(node.parameters, block.inputs, strict=True) if own in used]
    if culprits := [name for name in sites_read(program, inputs, bounding) if name in finite]:
        raise Unsummable(
            f"The support of {node.site.place} depends on {listing(culprits)}, which is discrete. "
            "Use `ppl.SMC()`, or sample it on a fixed range, then shift and scale that."
        )


def _random_values(program: Program, nodes: Sequence[Node]) -> dict[str, np.ndarray]:
    """Rows of values inside the sites' supports. Fixed supports need nothing compiled."""
    generator = np.random.default_rng(0)
    if all(node.law.fixed is not None and node.missing is None for node in nodes):
        return {
            node.name: node.law.fixed.bijection().forward(
                generator.uniform(-2, 2, (AUDITED_ROWS, *node.site.time_shape, *node.law.free_shape))
            )
            for node in nodes
            if node.law.fixed is not None
        }
    coordinates = Unconstrained(program, nodes)
    return coordinates.sites(generator.uniform(-2, 2, (AUDITED_ROWS, coordinates.dimension)))
