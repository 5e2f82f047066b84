"""A program's finite sites as a Markov random field."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions import Flat, constraints
from ppl.handlers import factor, sample
from ppl.inference.rewrites.gaussian.rows import Plate
from ppl.inference.rewrites.restaging import restaged, rewritten, without_scans
from ppl.inference.rewrites.summing.terms import summands
from ppl.inference.rewrites.summing.variables import Variables
from ppl.learning.undirected.copies import NotCopies, OneRow
from ppl.program import Node, Program, read_program
from ppl.program.elements import NONE
from ppl.program.evaluation import evaluate
from ppl.program.ir import Block, Op, Value
from ppl.program.slicing import slice_between

Values = Mapping[str, Any]


class Field:
    """The terms of a program, as a function of its `params` and of the finite `sites`.

    A state is a vector of the values in one row. The program is `count` independent copies of that row; where
    that cannot be shown, all of it is one row.
    """

    def __init__(self, program: Program, params: Collection[str], sites: Sequence[Node]) -> None:
        self.params, self.sites = [program.nodes[name] for name in params], sites
        block = _addends(program, [*self.params, *sites])
        self.count, self.axes, self._row = _copies(block, sites)
        self.shapes = [
            tuple(1 if position == axis else size for position, size in enumerate(node.shape))
            for node, axis in zip(sites, self.axes, strict=True)
        ]
        variables = Variables(program, sites)
        self.ranges = [_span(variables, node) for node in sites]

    def states(self, values: Values) -> np.ndarray:
        """A state for each row, from the values of the whole sites."""
        parts = (
            np.moveaxis(values[node.name], axis, 0) if axis is not None else values[node.name]
            for node, axis in zip(self.sites, self.axes, strict=True)
        )
        return np.hstack([np.reshape(part, (self.count, -1)) for part in parts]).astype(int)

    def terms(self, values: Values, state: Array) -> Array:
        """The log weights of one row."""
        parts = jnp.split(state, np.cumsum([math.prod(shape) for shape in self.shapes[:-1]], dtype=int))
        sites = [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]
        return jnp.concatenate(
            [each.ravel() for each in self._row(*(values[node.name] for node in self.params), *sites)]
        )

    def row_program(self) -> Program:
        """The program of one row, in which the params are flat."""

        def model() -> None:
            params = [sample(node.name, Flat(shape=node.shape)) for node in self.params]
            sites = [
                sample(node.name, Flat(constraints.integer_interval(span[0], span[-1]), shape))
                for node, span, shape in zip(self.sites, self.ranges, self.shapes, strict=True)
            ]
            for number, terms in enumerate(self._row(*params, *map(jnp.asarray, sites))):
                factor(f"terms {number} of one row", terms)

        return read_program(model, {})


def _span(variables: Variables, node: Node) -> range:
    """The values that any element of the site can have."""
    own = variables.numbers[node.name]
    own = own[own != NONE]
    return range(variables.lows[own].min(), (variables.lows + variables.sizes)[own].max())


def _addends(program: Program, inputs: Sequence[Node]) -> Block:
    """From the values of some sites to all the relevant terms, with totals taken apart."""
    nodes = [
        node for name, node in program.nodes.items() if name in program.relevant and _weighs(program, node)
    ]

    def terms(*arrays: Any) -> list[Any]:
        values = {node.name: array for node, array in zip(inputs, arrays, strict=True)}
        return list(program.log_terms(values, [node.name for node in nodes]).values())

    block = rewritten(without_scans(restaged(terms, [node.value for node in inputs])), _as_sum)
    parts = (
        summands(replace(node, log_prob=own), False) for node, own in zip(nodes, block.outputs, strict=True)
    )
    return slice_between(block.inputs, [each.scaled() for own in parts for each in own])


def _weighs(program: Program, node: Node) -> bool:
    """Named states with a flat density have terms of zero. They are kept only if no others read them."""
    is_flat = node.is_random and node.law.family == "Flat" and node.site.states is not None
    return node.log_prob is not None and not (
        is_flat and program.relevant.intersection(program.children[node.name])
    )


def _as_sum(op: Op, inputs: list[Any]) -> Any:
    """The product of an array and a vector, as a sum that can be taken apart."""
    if (
        op.name != "dot_general"
        or min(value.ndim for value in op.inputs) != 1
        or op.outputs[0].dtype.kind != "f"
    ):
        return None
    summed, _ = op.params["dimension_numbers"]
    if len(summed[0]) != 1:
        return None
    left, right = (
        jnp.moveaxis(array, own[0], -1).astype(float) for array, own in zip(inputs, summed, strict=True)
    )
    return (left * right).sum(-1)


def _copies(block: Block, sites: Sequence[Node]) -> tuple[int, list[int | None], Callable[..., list[Any]]]:
    """The number of rows, each site's row axis, and the terms of one row."""
    first = sites[0]
    guesses = [
        Plate(size, first.axes[axis].name if axis in first.axes else None)
        for axis, size in enumerate(first.shape)
    ]
    for plate in sorted(guesses, key=lambda plate: -plate.size):
        axes = [plate.axis(node.shape, node) for node in sites]
        if plate.size > 1 and None not in axes and all(node.missing is None for node in sites):
            with suppress(NotCopies):
                row = OneRow(
                    block, cast(dict[Value, int], dict(zip(block.inputs[-len(sites) :], axes, strict=True)))
                )

                def terms(*inputs: Any, row: OneRow = row, count: int = plate.size) -> list[Any]:
                    """A term that reads no site is shared out among the rows."""
                    pairs = zip(row(*inputs), block.outputs, strict=True)
                    return [array if value in row.axes else array.sum() / count for array, value in pairs]

                return plate.size, axes, terms
    return 1, [None] * len(sites), lambda *inputs: evaluate(block, inputs)
