"""Small linear algebra as plain array operations.

XLA compiles a loop to one CPU kernel only if it calls no library. For small matrices that matters far more
than the library's speed.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import jax.numpy as jnp

from ppl.core import runtime
from ppl.distributions import linalg
from ppl.program.ir import Op

_MOST_PRODUCT_TERMS = 2**15
_THIN = 8  # terms to an element of a product
_FEWEST_THIN = 256  # elements
_MOST_THIN_TERMS = 2**21
_IS_WANTED = ContextVar("ppl plain forms", default=True)


@contextmanager
def plain_forms(wanted: bool) -> Iterator[None]:
    """They are not `wanted` in code so heavy that it will call libraries anyway."""
    token = _IS_WANTED.set(wanted)
    try:
        yield
    finally:
        _IS_WANTED.reset(token)


def plain_form(op: Op, inputs: Sequence[Any]) -> Any | None:
    """The operation's result by plain operations, if it is one that had better be done so."""
    if op.name not in ("cholesky", "triangular_solve", "dot_general") or not _IS_WANTED.get():
        return None
    if runtime.on_accelerator():
        return None
    if any(value.dtype != jnp.result_type(float) for value in (*op.inputs, *op.outputs)):
        return None
    if op.name == "dot_general":
        return _product(op, *inputs)
    matrix = inputs[0]
    if op.inputs[0].shape[-1] > linalg.MOST_PLAIN_ROWS:
        return None
    if op.name == "cholesky":
        return linalg.cholesky(jnp.tril(matrix) + jnp.tril(matrix, -1).mT)
    if not op.params["left_side"] or op.params["unit_diagonal"]:
        return None
    lower = op.params["lower"]
    return linalg.solve_lower(matrix if lower else matrix.mT, inputs[1], op.params["transpose_a"] == lower)


def _product(op: Op, left: Any, right: Any) -> Any | None:
    """XLA writes its own loop for a matrix times a vector, and calls a library for any other product."""
    summed, batches = op.params["dimension_numbers"]
    out = op.outputs[0]
    terms = out.size * _extent(op.inputs[0].shape, summed[0])
    if out.ndim < 2 or not terms or not (summed[0] or batches[0]):
        return None
    is_thin = not batches[0] and out.size >= _FEWEST_THIN and terms <= _THIN * out.size
    if terms > (_MOST_THIN_TERMS if is_thin else _MOST_PRODUCT_TERMS):
        return None
    factors = []
    for array, own_summed, own_batch in zip((left, right), summed, batches, strict=True):
        free = [axis for axis in range(array.ndim) if axis not in (*own_summed, *own_batch)]
        shape = [_extent(array.shape, axes) for axes in (own_batch, free, own_summed)]
        factors.append(jnp.transpose(array, (*own_batch, *free, *own_summed)).reshape(shape))
    if is_thin:  # outer products, whose derivatives are each a matrix times a vector
        pairs = zip(*(jnp.unstack(factor[0], axis=1) for factor in factors), strict=True)
        return reduce(jnp.add, (jnp.tensordot(a, b, axes=0) for a, b in pairs)).reshape(out.shape)
    return (factors[0][:, :, None] * factors[1][:, None]).sum(-1).reshape(out.shape)


def _extent(shape: tuple[int, ...], axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)
