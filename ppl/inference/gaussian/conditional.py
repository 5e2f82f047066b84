"""The evidence of sites that are linear-Gaussian given finite ones, as a function of the other sites."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from ppl.graphs.sets import closure
from ppl.inference.gaussian.cases import Cases
from ppl.inference.gaussian.plan import by_cases, plan_over, require_affordable
from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat, is_gaussian, unlike_gaussian
from ppl.inference.rewrites.gaussian.sites import Values
from ppl.inference.rewrites.summing.weights import log_total
from ppl.program import Node, Program
from ppl.program.audit import known_rows, require_sound
from ppl.program.compilation import work
from ppl.program.evaluation import stage

_MOST_HELD = 2**26  # elements that a gradient keeps for all the cases at once


def conditional_parts(program: Program, unknowns: Sequence[Node]) -> Iterator[tuple[list[Node], set[str]]]:
    """Each group of unknowns that terms join and that mixes finite ones with others, and what reads it."""
    waiting = {node.name for node in unknowns}
    reads = {name: waiting.intersection(program.inputs_of(program.nodes[name])) for name in program.relevant}
    joined: dict[str, set[str]] = {name: set() for name in waiting}
    for scope in reads.values():
        for name in scope:
            joined[name] |= scope
    for node in unknowns:
        if node.name in waiting:
            group = closure([node.name], joined.__getitem__)
            waiting -= group
            sites = program.among(group)
            if len({each.is_finite for each in sites}) > 1:
                yield sites, {name for name, scope in reads.items() if scope & group}


def log_marginal(
    program: Program, sites: Sequence[Node], names: Collection[str], examples: Mapping[str, np.ndarray]
) -> Callable[[Values], Array]:
    """The terms of `names` totalled over `sites`, which can be traced. Raises `Unsuited` if it is not exact.

    It takes the sites in `examples`, at whose values every case is checked.
    """
    latent = [node for node in sites if not node.is_finite]
    for node in latent:
        if not (is_gaussian(node) or is_flat(node)):
            raise Unsuited(unlike_gaussian(node))

    def build(cases: Cases) -> Callable[[Values], Array]:
        plan, grid = plan_over(program, cases, latent, names), cases.values()

        def log_joint(values: Values, case: Values) -> Array:
            known = {**values, **case}
            integrated = (
                plan.system.solve(known).log_evidence if cases.plate else plan.system.log_marginal(known)
            )
            return plan.log_joint(known, integrated)

        block = stage(log_joint, dict(examples), {name: rows[0] for name, rows in grid.items()}).block
        require_affordable(cases, block)
        fixed = {name: np.broadcast_to(each, (cases.count, *each.shape)) for name, each in examples.items()}
        points = known_rows(program.nodes.values(), cases.count) | fixed | grid
        require_sound(program, program.among(names), points, cases.count)
        batch = max(_MOST_HELD // max(work(block), 1), 1)

        def total(values: Values) -> Array:
            def one(case: Values) -> Any:
                return log_joint(values, case)

            table = (
                jax.vmap(one)(grid)
                if batch >= cases.count
                else lax.map(jax.checkpoint(one), grid, batch_size=batch)
            )
            by_row = log_total(table.reshape(*cases.shape, -1).swapaxes(0, 1))
            return log_total((by_row - cases.repeats).sum(-1))

        return total

    # A search evaluates this many times, so it takes the fewest cases.
    return by_cases(program, [node for node in sites if node.is_finite], build, rows_first=True)
