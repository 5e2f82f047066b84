"""An array with an element for each row of data, as a sum of data columns times small unknown arrays.

The rules are a whitelist, and any other operation ends the attempt.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.inference.rewrites.folding.total import Known
from ppl.program.compilation import run_once
from ppl.program.folding import fold
from ppl.program.ir import Block, Op, Value
from ppl.program.primitives import POINTWISE
from ppl.program.slicing import reads, slice_between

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
_MOST_ENTRIES = 2**27
_SMALL_SHARE = 4  # an unknown array is small if the rows are this many times as many


class Opaque(Exception):
    """The array has no such form."""


class Pick(NamedTuple):
    """For each element, the flat position that it reads in `source`."""

    source: Value
    index: np.ndarray


class Term(NamedTuple):
    """`column` times the product of the `picks`. With none it is data."""

    column: np.ndarray
    picks: tuple[Pick, ...] = ()

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Term":
        return Term(change(self.column), tuple(Pick(source, change(index)) for source, index in self.picks))

    @property
    def is_shared(self) -> bool:
        """Whether every row multiplies its column by the same unknown number."""
        return all(is_uniform(pick.index) for pick in self.picks)

    def shared_factor(self, known: Known) -> Any:
        return math.prod(jnp.ravel(known[source])[int(index.flat[0])] for source, index in self.picks)

    def factor(self, known: Known) -> Any:
        """The product of the picks, for each row."""
        return math.prod(_picked(jnp.ravel(known[source]), index) for source, index in self.picks)


class Applied(NamedTuple):
    """A function of such sums, row by row."""

    op: Op
    operands: list["Form"]


Sum = list[Term]
Form = Sum | Applied


def is_uniform(array: np.ndarray) -> bool:
    return not any(array.strides) or bool((array == array.flat[0]).all())


def _picked(vector: Any, index: np.ndarray) -> Any:
    if is_uniform(index):
        return vector[int(index.flat[0])]
    return (
        vector
        if np.array_equal(index, np.arange(vector.size))
        else vector.at[index].get(mode="promise_in_bounds")
    )


def terms_of(form: Form) -> Iterator[Term]:
    if isinstance(form, Applied):
        for operand in form.operands:
            yield from terms_of(operand)
    else:
        yield from form


def sources_of(*forms: Form) -> list[Value]:
    return list({pick.source: None for form in forms for term in terms_of(form) for pick in term.picks})


def mapped(form: Form, change: Callable[[np.ndarray], np.ndarray]) -> Form:
    if isinstance(form, Applied):
        return Applied(form.op, [mapped(operand, change) for operand in form.operands])
    return [term.mapped(change) for term in form]


def evaluated(form: Form, known: Known) -> Any:
    """The rows, whose columns are vectors. Columns with shared factors make one product, rows last."""
    if isinstance(form, Applied):
        pairs = zip(form.operands, form.op.inputs, strict=True)
        operands = jnp.broadcast_arrays(
            *(jnp.asarray(evaluated(each, known), like.dtype) for each, like in pairs)
        )
        return form.op.primitive.bind(*operands, **form.op.params)
    shared = [term for term in form if term.picks and term.is_shared]
    parts = [
        term.column * term.factor(known) if term.picks else term.column
        for term in form
        if not (term.picks and term.is_shared)
    ]
    if shared:
        parts.append(coefficients(shared, known) @ np.stack([term.column for term in shared]))
    return sum(parts[1:], parts[0])


def coefficients(terms: Sequence[Term], known: Known) -> Any:
    """The shared factors as a vector. A run of them that is one whole array is taken in one piece."""
    parts, done = [], 0
    while done < len(terms):
        source = terms[done].picks[0].source
        run = [
            [(each.source, each.index.flat[0]) for each in term.picks] for term in terms[done:][: source.size]
        ]
        is_whole = run == [[(source, position)] for position in range(source.size)]
        parts.append(jnp.ravel(known[source] if is_whole else terms[done].shared_factor(known)))
        done += source.size if is_whole else 1
    return jnp.concatenate(parts)


class Reader:
    """Reads the values of `block`, whose inputs are unknown, for a site of `rows` elements."""

    def __init__(self, block: Block, rows: int) -> None:
        self.rows, self.sites, self.unknown = rows, set(block.inputs), set(block.inputs)
        for op in block.ops:
            if not self.unknown.isdisjoint(reads(op)):
                self.unknown.update(op.outputs)
        self.folded = fold(block)[1]
        self.forms: dict[Value, Form] = {}

    def form(self, value: Value) -> Form:
        """Its arrays have the value's shape, by broadcasting where they can."""
        if value not in self.forms:
            self.forms[value] = form = self._read(value)
            count = sum(1 for _ in terms_of(form))
            _require(count <= _MOST_TERMS and count * value.size <= _MOST_ENTRIES)
        return self.forms[value]

    def _read(self, value: Value) -> Form:
        if value not in self.unknown:
            return [Term(self._data(value))]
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
            return _summed(self._sum(op.inputs[0]), op.params["axes"])
        _require(op.name in _REARRANGING)
        _require(self.unknown.isdisjoint(op.inputs[1:]))
        return mapped(self.form(op.inputs[0]), self._move(op))

    def _data(self, value: Value) -> np.ndarray:
        array = self.folded.get(value, value.constant)
        return run_once(slice_between([], [value]))[0] if array is None else array

    def _sum(self, value: Value) -> Sum:
        form = self.form(value)
        if isinstance(form, Applied) or value.dtype.kind != "f":
            raise Opaque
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
        positions = np.asarray(op.primitive.bind(numbers, *map(self._data, op.inputs[1:]), **params))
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

            return [term.mapped(change) for term in self._sum(op.inputs[side])]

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
    return None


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
        return lambda array: np.moveaxis(array, tuple(axes), range(len(axes)))[(*index, ...)]

    return [term.mapped(at(index)) for term in terms for index in np.ndindex(*extents)]
