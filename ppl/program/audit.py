"""Checking parameters, observations and indices, and saying which site is at fault.

What the data alone decide is checked once, in NumPy. The rest is checked at the points an engine supplies.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.core.errors import Error
from ppl.distributions import constraints
from ppl.handlers.site import map_steps
from ppl.program.compilation import run_batched, run_once
from ppl.program.faults import index_fault, nan_in_data, parameter_fault, support_fault
from ppl.program.indexing import Index, expose, find_indices
from ppl.program.ir import Block, Value
from ppl.program.program import Node, Program
from ppl.program.recording import Recording

AUDITED_DRAWS = 16


class Verdict(IntEnum):
    SOUND = 0
    DOUBTFUL = 1  # invalid in a way that overflow or rounding could explain
    WRONG = 2


def check_constants(program: Program, recording: Recording) -> None:
    _refuse_compared_gaps(program, recording)
    for index in find_indices(recording.block):
        if index.value.constant is not None and index.outside(index.value.constant).any():
            readers = (
                node for node in program.nodes.values() if index in find_indices(_formula(program, node))
            )
            if (node := next(readers, None)) is not None:
                raise index_fault(node.site, index, index.value.constant)
    for name, node in program.nodes.items():
        site = recording.sites[name]
        if site.distribution is None:
            continue
        _raise(parameter_fault(program, node, site.distribution))
        if node.observation is not None and not node.is_weighted:
            support = node.support and node.support.fixed
            _raise(
                support_fault(
                    node, support or (constraints.integer if node.is_discrete else constraints.real)
                )
            )


def _refuse_compared_gaps(program: Program, recording: Recording) -> None:
    """A comparison turns NaN into False, after which nothing would show that it was there."""
    for op in recording.block.ops:
        compared = (value.constant for value in op.inputs if op.name in ("lt", "le", "gt", "ge"))
        if not op.in_library and any(array is not None and np.isnan(array).any() for array in compared):
            readers = (node for node in program.nodes.values() if op in _formula(program, node).ops)
            if (node := next(readers, None)) is not None:
                _raise(nan_in_data(program, node))


def _formula(program: Program, node: Node) -> Block:
    return program.block([], [node.log_prob or node.value])


def _raise(error: Error | None) -> None:
    if error is not None:
        raise error


def survey(
    program: Program,
    nodes: Iterable[Node],
    points: Mapping[str, Any],
    count: int,
    wanted: Sequence[Value] = (),
) -> tuple[list[np.ndarray], np.ndarray]:
    """The `wanted` values and a `Verdict` on the nodes, at each of `count` rows of site values."""
    nodes = list(nodes)
    doubted = [node for node in nodes if any(value.constant is None for value in node.parameters)]
    parameters = [value for node in doubted for value in node.parameters]
    inputs, outputs = tuple(points), (*wanted, *parameters)

    def find() -> tuple[Block, list[Index]]:
        block, indices = _with_indices(program, nodes, list(inputs), list(outputs))
        return program.memory.keep(block), indices

    block, indices = program.memory.recall(("survey", tuple(nodes), inputs, outputs), find)
    if not block.outputs:
        return [], np.zeros(count, int)
    layouts = tuple((node.layout, node.site.varying, node.site.time_shape) for node in doubted)
    limits = tuple((index.lowest, index.highest) for index in indices)
    return run_batched(block, list(points.values()), count, _judge, (len(wanted), layouts, limits))


def _with_indices(
    program: Program, nodes: Sequence[Node], inputs: list[str], outputs: list[Value]
) -> tuple[Block, list[Index]]:
    """A block for `outputs`, followed by the indices that the nodes compute."""
    own = [node.log_prob or node.value for node in nodes if not node.is_random]
    block = program.block(inputs, [*outputs, *own])
    indices = [index for index in find_indices(block) if index.value.constant is None]
    if not indices:
        return program.block(inputs, outputs), []
    block, exposed = expose(block, [index.value for index in indices])
    indices = [index for index in indices if index.value in exposed]
    return Block(block.inputs, block.ops, [*outputs, *(exposed[index.value] for index in indices)]), indices


def _judge(function: Callable[..., list[Any]], count: int, layouts: Any, limits: Any, *inputs: Any) -> Any:
    outputs = iter(function(*inputs))
    wanted = [next(outputs) for _ in range(count)]
    verdicts = [jnp.zeros((), int)]
    for layout, varying, time_shape in layouts:
        distribution = layout.unflatten([next(outputs) for _ in range(layout.num_leaves)])
        verdicts.append(map_steps(_verdict, distribution, varying, np.zeros(time_shape)).max(initial=0))
    for entries, (lowest, highest) in zip(outputs, limits, strict=True):
        verdicts.append(((entries < lowest) | (entries > highest)).any() * int(Verdict.WRONG))
    return wanted, jnp.stack(verdicts).max()


def _verdict(distribution: Any, _: Any) -> Any:
    doubtful = wrong = jnp.zeros((), bool)
    for part in distribution.nested():
        for _, value, rule in part.arguments():
            invalid = ~jnp.asarray(rule.check(value))
            doubtful |= invalid.any()
            if rule.bounds is not None:
                wrong |= (jnp.isfinite(value) & ((value < rule.bounds[0]) | (value > rule.bounds[1]))).any()
            elif rule is constraints.simplex:
                wrong |= (invalid & jnp.isfinite(value).all(-1)).any()
        for _, holds in part.relations():
            doubtful |= ~jnp.all(holds)
    return jnp.where(wrong, int(Verdict.WRONG), doubtful.astype(int))


def known_rows(nodes: Iterable[Node], count: int) -> dict[str, np.ndarray]:
    """`count` rows of each random site's observation or stand-in, for the points of an audit."""
    return {
        node.name: np.broadcast_to(node.known_value, (count, *node.shape)) for node in nodes if node.is_random
    }


def require_sound(
    program: Program, nodes: Sequence[Node], points: Mapping[str, Any], count: int, tolerant: bool = False
) -> None:
    """Raise if a node is unsound at any of the rows of site values. `tolerant` lets doubtful ones pass."""
    _, verdicts = survey(program, nodes, points, count)
    if verdicts.max() >= (Verdict.WRONG if tolerant else Verdict.DOUBTFUL):
        _raise(first_fault(program, nodes, {name: rows[verdicts.argmax()] for name, rows in points.items()}))


def audit_draws(program: Program, nodes: Sequence[Node], values: Mapping[str, np.ndarray]) -> None:
    """Raise if a parameter or index is invalid at some evenly spaced rows of a sampler's `values`."""
    rows = np.linspace(0, len(next(iter(values.values()))) - 1, AUDITED_DRAWS).astype(int)
    points = known_rows(nodes, len(rows)) | {name: each[rows] for name, each in values.items()}
    require_sound(program, nodes, points, len(rows), tolerant=True)


def point_at(nodes: Iterable[Node], values: Mapping[str, np.ndarray], row: int) -> dict[str, np.ndarray]:
    """One row of `values`, with each other random site's observation or stand-in."""
    known = {name: rows[0] for name, rows in known_rows(nodes, 1).items()}
    return known | {name: rows[row] for name, rows in values.items()}


def first_fault(program: Program, nodes: Iterable[Node], point: Mapping[str, Any]) -> Error | None:
    """What is wrong with the first of the nodes that is unsound where the sites have the values `point`."""
    for node in nodes:
        block, indices = _with_indices(program, [node], list(point), list(node.parameters))
        outputs = run_once(block, list(point.values()))
        parameters, entries = outputs[: len(node.parameters)], outputs[len(node.parameters) :]
        for index, found in zip(indices, entries, strict=True):
            if index.outside(found).any():
                return index_fault(node.site, index, found)
        if node.is_random and (error := parameter_fault(program, node, node.layout.unflatten(parameters))):
            return error
    return None
