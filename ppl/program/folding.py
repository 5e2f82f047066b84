"""Doing simple arithmetic on constants in NumPy, which is far quicker than compiling it."""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from ppl.program.ir import Block, Op, Value
from ppl.program.slicing import reads

Arrays = Mapping[Value, np.ndarray]

_MOST_GAMMAS = 2**12  # distinct arguments, each of which is a call in Python
_MOST_LOOPED = 8  # elements in each array that a loop carries
_MOST_TURNS = 64

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "ceil", "exp", "expm1", "floor", "log", "log1p")},
    **{name: getattr(np, name) for name in ("add", "sqrt", "square")},
    **dict.fromkeys(("convert_element_type", "name", "stop_gradient"), np.asarray),
    "and": np.bitwise_and,
    "div": np.divide,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "select_n": lambda which, *cases: np.choose(which, cases, mode="clip"),
    "sub": np.subtract,
}


def fold(block: Block, given: Arrays | None = None) -> tuple[Block, dict[Value, np.ndarray]]:
    """The block without the operations that were done here, and what they gave. Inputs may be `given`."""
    found = dict(given or {})
    baked: set[Value] = set()  # made of baked constants alone, and left for XLA to fold
    left = []
    with np.errstate(all="ignore"):
        for op in block.ops:
            if (results := _results(op, found)) is not None:
                found.update(zip(op.outputs, results, strict=True))
                if all(value.baked or value in baked for value in reads(op)):
                    baked.update(op.outputs)
            if results is None or not baked.isdisjoint(op.outputs) or any(map(_is_spread, results)):
                left.append(op)
    return Block(block.inputs, left, block.outputs), found


def _arrays(values: Sequence[Value], found: Arrays) -> list[np.ndarray] | None:
    arrays = [found.get(value, value.constant) for value in values]
    return arrays if all(isinstance(array, np.ndarray) for array in arrays) else None


def _results(op: Op, found: Arrays) -> list[np.ndarray] | None:
    if (inputs := _arrays(op.inputs, found)) is None:
        return None
    if op.name == "custom_jvp_call":  # a constant has no derivative to customise
        return _call(op.bodies[0], inputs, found)
    if op.name == "while":
        return _loop(op, inputs, found)
    if op.name == "unstack":
        return [np.asarray(part) for part in np.moveaxis(inputs[0], op.params["axis"], 0)]
    return None if (result := applied(op, inputs)) is None else [result]


def _call(body: Block, inputs: list[np.ndarray], outer: Any) -> list[np.ndarray] | None:
    found = ChainMap(dict(zip(body.inputs, inputs, strict=True)), outer)
    for op in body.ops:
        if (results := _results(op, found)) is None:
            return None
        found.update(zip(op.outputs, results, strict=True))
    return _arrays(body.outputs, found)


def _loop(op: Op, carry: Any, found: Arrays) -> list[np.ndarray] | None:
    """Only a short loop over a few numbers, such as the series for a truncated prior's mass."""
    test, body = op.bodies
    if test.outputs[0].shape or any(array.size > _MOST_LOOPED for array in carry):
        return None
    for _ in range(_MOST_TURNS):
        if carry is None or (going := _call(test, carry, found)) is None:
            break
        if not going[0]:
            return carry
        carry = _call(body, carry, found)
    return None


def applied(op: Op, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
    """The one result of an operation, if NumPy is known to give the same as XLA."""
    if len(op.outputs) != 1 or not inputs:
        return None
    out = op.outputs[0]
    if op.name not in _FUNCTIONS:
        result = _with_parameters(op, inputs[0], inputs)
    elif out.dtype.kind in "iu" and (op.name == "div" or inputs[0].dtype.kind == "f"):
        return None  # XLA has its own way of rounding to integers
    else:
        result = _FUNCTIONS[op.name](*inputs)
    return None if result is None else np.asarray(result, out.dtype)


def _with_parameters(op: Op, first: np.ndarray, inputs: Sequence[np.ndarray]) -> Any:
    shape, params = op.outputs[0].shape, op.params
    match op.name:
        case "broadcast_in_dim":
            added = [axis for axis in range(len(shape)) if axis not in params["broadcast_dimensions"]]
            return np.broadcast_to(np.expand_dims(first, added), shape)
        case "reshape" | "squeeze" if op.name == "squeeze" or params["dimensions"] is None:
            return first.reshape(shape)
        case "slice":
            ends = params["start_indices"], params["limit_indices"]
            return first[tuple(map(slice, *ends, params["strides"] or repeat(1)))]
        case "concatenate":
            return np.concatenate(inputs, params["dimension"])
        case "stack":
            return np.stack(inputs, params["axis"])
        case "gather" if is_lookup(op, inputs[1]):
            return first[tuple(np.moveaxis(inputs[1], -1, 0))]
        case "reduce_sum" | "reduce_or" if op.name == "reduce_sum" or first.dtype == bool:
            return first.sum(params["axes"])
        case "integer_pow" if first.dtype.kind == "f":
            return first ** params["y"]
        case "lgamma" if first.size <= 16 * _MOST_GAMMAS and ((first > 0) & (first < 1e300)).all():
            levels, codes = np.unique(first, return_inverse=True)
            if len(levels) <= _MOST_GAMMAS:
                return np.array([math.lgamma(level) for level in levels])[codes].reshape(shape)
    return None


def is_lookup(op: Op, indices: np.ndarray) -> bool:
    """Whether the gather is `table[i, j, ...]` on the leading axes, with every index in range."""
    dims, table, count = op.params["dimension_numbers"], op.inputs[0], indices.shape[-1]
    return bool(
        tuple(dims.start_index_map) == tuple(dims.collapsed_slice_dims) == tuple(range(count))
        and tuple(dims.offset_dims) == tuple(range(indices.ndim - 1, op.outputs[0].ndim))
        and tuple(op.params["slice_sizes"][count:]) == table.shape[count:]
        and count
        and not dims.operand_batching_dims
        and ((indices >= 0) & (indices < table.shape[:count])).all()
    )


def _is_spread(array: np.ndarray) -> bool:
    """Whether it repeats a smaller array, which the compiled code had better read."""
    return any(stride == 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True))
