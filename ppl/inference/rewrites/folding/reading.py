"""Finding the form of a traced array. The rules are a whitelist, and any other operation ends the attempt."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.inference.rewrites.folding.rows import Applied, Form, Pick, Sum, Term, mapped, terms_of
from ppl.inference.rewrites.folding.total import Known
from ppl.program.compilation import run_once
from ppl.program.folding import applied, fold
from ppl.program.ir import Block, Op, Value
from ppl.program.primitives import POINTWISE
from ppl.program.slicing import downstream, slice_between

_REARRANGING = (
    "broadcast_in_dim",
    "dynamic_slice",
    "gather",
    "reshape",
    "rev",
    "slice",
    "squeeze",
    "transpose",
)
_MOST_TERMS = 512
_MOST_DEPTH = 150  # of operations on all the rows, well within Python's limit on recursion
_MOST_ENTRIES = 2**27
_SMALL_SHARE = 4  # an unknown array is small if the rows are this many times as many


class Opaque(Exception):
    """The array has no such form."""


class Reader:
    """Reads the values of `block`, whose inputs are unknown unless `seen`, for a site of `rows` elements."""

    def __init__(self, block: Block, seen: Known, rows: int) -> None:
        self.rows, self.seen, self.depth = rows, seen, 0
        self.sites = set(block.inputs)
        self.unknown = downstream(block, self.sites - seen.keys())
        self.folded = fold(block, seen)[1]
        self.forms: dict[Value, Form] = {}

    def form(self, value: Value) -> Form:
        """Its arrays have the value's shape, by broadcasting where they can."""
        if value not in self.forms:
            _require(value.size and self.depth < _MOST_DEPTH)
            self.depth += 1
            try:
                form = self._read(value)
            finally:
                self.depth -= 1
            count = sum(1 for _ in terms_of(form))
            _require(count <= _MOST_TERMS and count * value.size <= _MOST_ENTRIES)
            self.forms[value] = form
        return self.forms[value]

    def _read(self, value: Value) -> Form:
        if value not in self.unknown:
            return [Term(self.data(value))]
        if value.size * _SMALL_SHARE <= self.rows:
            ones = np.broadcast_to(np.ones((), value.dtype), value.shape)
            return [Term(ones, (Pick(value, np.arange(value.size).reshape(value.shape)),))]
        op = value.op
        if op is None or value in self.sites or len(op.outputs) > 1:
            raise Opaque
        if op.name == "name":
            return self.form(op.inputs[0])
        if op.name in POINTWISE:
            operands = [
                mapped(self.form(each), lambda array: np.broadcast_to(array, value.shape))
                for each in op.inputs
            ]
            return _arithmetic(op, operands) or Applied(op, operands)
        if op.name == "dot_general":
            return self._product(op)
        if op.name == "reduce_sum":
            return _summed(self._sum(op.inputs[0], value), op.params["axes"])
        _require(op.name in _REARRANGING)
        _require(self.unknown.isdisjoint(op.inputs[1:]))
        return mapped(self.form(op.inputs[0]), self._move(op))

    def data(self, value: Value) -> np.ndarray:
        """The array behind a value that is not unknown."""
        if (array := self.folded.get(value, value.constant)) is not None:
            return array
        return run_once(slice_between(list(self.seen), [value]), list(self.seen.values()))[0]

    def _sum(self, value: Value, like: Value) -> Sum:
        """An operand of the real sum or product `like`. Only data may be of another type."""
        form = self.form(value)
        if isinstance(form, Applied) or like.dtype.kind != "f":
            raise Opaque
        if value not in self.unknown:
            return [Term(form[0].column.astype(like.dtype, copy=False))]
        _require(value.dtype == like.dtype)
        return form

    def _move(self, op: Op) -> Callable[[np.ndarray], np.ndarray]:
        source, out = op.inputs[0], op.outputs[0]
        if op.name == "broadcast_in_dim":
            added = [axis for axis in range(out.ndim) if axis not in op.params["broadcast_dimensions"]]
            return lambda array: np.broadcast_to(np.expand_dims(array, added), out.shape)
        if op.name == "squeeze" or (op.name == "reshape" and op.params["dimensions"] is None):
            return lambda array: array.reshape(out.shape)
        params = {**op.params, "fill_value": -1} if op.name == "gather" else op.params
        numbers = np.arange(source.size).reshape(source.shape)
        inputs = [numbers, *map(self.data, op.inputs[1:])]
        moved = applied(replace(op, outputs=[Value(out.shape, numbers.dtype)]), inputs)
        positions = np.asarray(op.primitive.bind(*inputs, **params)) if moved is None else moved
        _require(positions.min() >= 0)
        return lambda array: (
            np.broadcast_to(array.flat[0], out.shape) if not any(array.strides) else array.take(positions)
        )

    def _product(self, op: Op) -> Sum:
        """Both operands are spread over the free axes of both, and then the summed ones."""
        summed, batches = op.params["dimension_numbers"]
        _require(not batches[0] and math.prod(op.inputs[0].shape[axis] for axis in summed[0]) <= _MOST_TERMS)
        out, count = op.outputs[0], len(summed[0])
        whole = (*out.shape, *(op.inputs[0].shape[axis] for axis in summed[0]))
        first = op.inputs[0].ndim - count

        def spread(side: int) -> Sum:
            def change(array: np.ndarray) -> np.ndarray:
                moved = np.moveaxis(array, summed[side], range(-count, 0))
                lacking = range(first) if side else range(first, out.ndim)
                return np.broadcast_to(np.expand_dims(moved, tuple(lacking)), whole)

            return [term.mapped(change) for term in self._sum(op.inputs[side], out)]

        _require(math.prod(whole) <= _MOST_ENTRIES)
        return _summed(_times(spread(0), spread(1)), range(out.ndim, len(whole)))


def _require(condition: Any) -> None:
    if not condition:
        raise Opaque


def _arithmetic(op: Op, operands: Sequence[Form]) -> Sum | None:
    sums = [each for each in operands if not isinstance(each, Applied)]
    if len(sums) < len(operands) or op.outputs[0].dtype.kind != "f":
        return None
    if op.name in ("add", "add_any"):
        return sums[0] + sums[1]
    if op.name in ("sub", "neg"):
        return [*(sums[0] if op.name == "sub" else ()), *(Term(-column, picks) for column, picks in sums[-1])]
    if op.name == "mul":
        return _times(*sums)
    if op.name == "div" and len(sums[1]) == 1 and not sums[1][0].picks and sums[1][0].column.all():
        return [Term(column / sums[1][0].column, picks) for column, picks in sums[0]]
    return _selected(*sums) if op.name == "select_n" else None


def _selected(choice: Sum, *cases: Sum) -> Sum | None:
    """Data chooses among sums of shared terms. A case that no row takes may well be NaN, so it is dropped."""
    if choice[0].picks or not all(term.is_shared for case in cases for term in case):
        return None
    taken = ((choice[0].column == number, case) for number, case in enumerate(cases))
    return [
        Term(np.where(rows, column, 0), picks) for rows, case in taken if rows.any() for column, picks in case
    ]


def _times(left: Sum, right: Sum) -> Sum:
    """A sum times a sum is not expanded: a square would cancel badly."""
    _require(len(left) == 1 or len(right) == 1)
    return [Term(_multiplied(a.column, b.column), a.picks + b.picks) for a in left for b in right]


def _multiplied(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    for one, other in ((first, second), (second, first)):
        if not any(one.strides) and one.flat[0] == 1:
            return other
    return first * second


def _summed(terms: Sum, axes: Sequence[int]) -> Sum:
    extents = [terms[0].column.shape[axis] for axis in axes]
    _require(0 < math.prod(extents) * len(terms) <= _MOST_TERMS)

    def at(index: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
        place: Any = (*index, ...)
        return lambda array: np.moveaxis(array, tuple(axes), range(len(axes)))[place]

    return [term.mapped(at(index)) for term in terms for index in np.ndindex(*extents)]
