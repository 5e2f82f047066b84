"""Running a model's block so that its gradient is cheap to trace, to compile and to compute."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ppl.core import runtime
from ppl.distributions.special import LOG_PI, log_gamma
from ppl.program.evaluation import Environment, evaluate, lifted, values_in
from ppl.program.folding import Arrays, fold, is_lookup
from ppl.program.ir import Block, Op
from ppl.program.recurrences import is_narrow, run_narrow_scan
from ppl.program.slicing import downstream, reads

_FEWEST_ROWS = 128
_MOST_COPIED = 2**23


def evaluate_leanly(block: Block, inputs: Environment, data: Arrays) -> list[Any]:
    """The block's outputs, where each of its inputs is among `inputs` or `data`."""
    block, folded = fold(block, data)
    computed = {value for op in block.ops for value in op.outputs}
    used = dict.fromkeys([*(value for op in block.ops for value in reads(op)), *block.outputs])
    known = {value: lifted(folded[value]) for value in used if value in folded and value not in computed}
    known.update(inputs)
    rules = {} if runtime.on_accelerator() else _RULES
    varying = downstream(block, inputs)  # arithmetic on data alone is done once, and must stay exact
    for op in block.ops:
        result = None
        if op.name in rules and op.outputs[0] in varying:
            result = rules[op.name](op, *values_in(known, op.inputs))
        if result is not None:
            known[op.outputs[0]] = result
        elif op.name == "scan" and is_narrow(op):
            known.update(zip(op.outputs, run_narrow_scan(op, known), strict=True))
        else:
            evaluate(Block((), [op], ()), (), known)
    return values_in(known, block.outputs)


def _is_column(array: Any) -> bool:
    """Whether it is data with many rows."""
    return isinstance(array, np.ndarray) and array.size >= _FEWEST_ROWS


def _design(op: Op, matrix: Any, vector: Any) -> Any:
    """A tall matrix of data has its rows put last, for vector instructions."""
    out, summed = op.outputs[0], op.params["dimension_numbers"][0][0]
    if not (_is_column(matrix) and (matrix.ndim, vector.ndim, *summed) == (2, 1, 1)):
        return None
    if out.size < max(vector.size, _FEWEST_ROWS) or matrix.size > _MOST_COPIED or vector.dtype != out.dtype:
        return None
    return jnp.matmul(vector, np.ascontiguousarray(matrix.T, out.dtype))


def _lookup(op: Op, table: Any, indices: Any) -> Any:
    """Indices that are in range need no check, in the gather or in the scatter of its gradient."""
    if not (_is_column(indices) and table.size < 2**31 and is_lookup(op, indices)):
        return None
    params = {**op.params, "mode": lax.GatherScatterMode.PROMISE_IN_BOUNDS}
    return op.primitive.bind(table, indices.astype(np.int32), **params)


def _power(op: Op, base: Any, exponent: Any) -> Any:
    """`pow` costs ten times `exp`, and the logarithm of data is taken once."""
    if not (_is_column(base) and base.dtype == exponent.dtype and ((base > 0) & (base < np.inf)).all()):
        return None
    return jnp.exp(exponent * np.log(base))


def _gamma(op: Op, x: Any) -> Any:
    """`lgamma` is a library call, which would split a sampler's loop. Left of zero, it is reflected."""
    if isinstance(x, np.ndarray):
        return None
    is_left = x <= 0
    right = log_gamma(jnp.where(is_left, 1 - x, x))
    sine = jnp.sin(np.pi * jnp.where(is_left, jnp.abs(x - jnp.round(x)), 0.5))
    return jnp.where(is_left, LOG_PI - jnp.log(sine) - right, right)


# Each gives an operation's result by cheaper means on a CPU, or None. Operands that are data are NumPy's.
_RULES: dict[str, Callable[..., Any]] = {
    "dot_general": _design,
    "gather": _lookup,
    "lgamma": _gamma,
    "pow": _power,
}
