"""Doing simple arithmetic on constants in NumPy, which is far quicker than compiling it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.program.ir import Block, Op, Value

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "exp", "floor", "log", "log1p", "sqrt", "square")},
    "add": np.add,
    "and": np.bitwise_and,
    "convert_element_type": np.asarray,
    "div": np.divide,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lt": np.less,
    "mul": np.multiply,
    "name": np.asarray,
    "ne": np.not_equal,
    "neg": np.negative,
    "or": np.bitwise_or,
    "select_n": lambda which, *cases: np.choose(which, cases, mode="clip"),
    "sub": np.subtract,
}


def fold(block: Block) -> tuple[Block, dict[Value, np.ndarray]]:
    """The block without the operations that were done here, and what they gave."""
    found: dict[Value, np.ndarray] = {}
    baked: set[Value] = set()  # made of baked constants alone, and left for XLA to fold
    left = []
    for op in block.ops:
        inputs = [found.get(value, value.constant) for value in op.inputs]
        result = _apply(op, inputs) if all(isinstance(array, np.ndarray) for array in inputs) else None
        if result is not None:
            found[op.outputs[0]] = result
            if all(value.baked or value in baked for value in op.inputs):
                baked.add(op.outputs[0])
        if result is None or op.outputs[0] in baked or _is_spread(result):
            left.append(op)
    return Block(block.inputs, left, block.outputs), found


def _apply(op: Op, inputs: list[np.ndarray]) -> np.ndarray | None:
    out = op.outputs[0]
    if op.name == "broadcast_in_dim":
        shape = [1] * out.ndim
        for axis, size in zip(op.params["broadcast_dimensions"], inputs[0].shape, strict=True):
            shape[axis] = size
        return np.broadcast_to(inputs[0].reshape(shape), out.shape)
    if op.name not in _FUNCTIONS or (
        out.dtype.kind in "iu" and (op.name == "div" or inputs[0].dtype.kind == "f")
    ):
        return None  # XLA has its own way of rounding to integers
    with np.errstate(all="ignore"):
        return np.asarray(_FUNCTIONS[op.name](*inputs), out.dtype)


def _is_spread(array: np.ndarray) -> bool:
    """Whether it repeats a smaller array, which the compiled code had better read."""
    return any(stride == 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True))
