"""Running a block while keeping each repeated value as a single one.

In one run of a mixture every row has the same component, so `log(sigma[z])` is one logarithm and its gradient
needs no scatter. An array here may have size one along any axis along which it does not change.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.distributions.special import safe_log
from ppl.distributions.stackwise import called_by
from ppl.program.evaluation import evaluate
from ppl.program.ir import Block, Op, Value
from ppl.program.primitives import POINTWISE, REDUCTIONS
from ppl.program.slicing import reads


def evaluate_compactly(block: Block, inputs: Sequence[Any]) -> list[Any]:
    """The block's outputs, compact like its inputs."""
    known: dict[Value, Any] = dict(zip(block.inputs, inputs, strict=True))

    def read(value: Value) -> Any:
        return known[value] if value in known else evaluate(Block((), (), [value]), ())[0]

    for op in block.ops:
        if op.name == "custom_jvp_call":
            result = _stackwise(op, [read(value) for value in op.inputs])
        else:
            result = None if op.bodies else _apply(op, [read(value) for value in op.inputs])
        if result is not None:
            known[op.outputs[0]] = result
            continue
        full = {value: _spread(known[value], value.shape) for value in reads(op) if value in known}
        if op.name == "scan" and (memory := _memory(op)) is not None:
            results = _all_steps_at_once(op, memory, full)
        else:
            results = evaluate(Block((), [op], op.outputs), (), full)
        known.update(zip(op.outputs, results, strict=True))
    return [read(value) for value in block.outputs]


def _memory(op: Op) -> int | None:
    """How many steps back a scan's carry can see, unless it feeds on itself."""
    (body,) = op.bodies
    if op.params["reverse"] or not op.params["length"]:
        return None
    unsettled = set(body.inputs[: op.carries])
    for memory in range(op.carries + 1):
        if not unsettled:
            return memory
        for inner in body.ops:
            if not unsettled.isdisjoint(reads(inner)):
                unsettled.update(inner.outputs)
        pairs = zip(body.inputs[: op.carries], body.outputs, strict=False)
        unsettled = {carry for carry, successor in pairs if successor in unsettled}
    return None


def _all_steps_at_once(op: Op, memory: int, known: dict[Value, Any]) -> list[Any]:
    """With its sites given, a Markov scan needs no loop: each pass gets one more step of the past right."""
    inputs, length = evaluate(Block((), (), op.inputs), (), known), op.params["length"]
    initial, columns = inputs[: op.carries], inputs[op.carries :]
    step = jax.vmap(lambda *row: evaluate(op.bodies[0], row, dict(known)), axis_size=length)
    outputs = step(*(jnp.broadcast_to(first, (length, *np.shape(first))) for first in initial), *columns)
    for _ in range(memory):
        pairs = zip(initial, outputs, strict=False)
        outputs = step(*(jnp.concatenate([first[None], left[:-1]]) for first, left in pairs), *columns)
    return [*(left[-1] for left in outputs[: op.carries]), *outputs[op.carries :]]


def _apply(op: Op, inputs: list[Any]) -> Any:
    """The compact result, or None if the operation needs its operands in full."""
    name, out = op.name, op.outputs[0]
    if name == "name":
        return inputs[0]
    if name == "log":  # a case of probability zero must not spoil the gradient of the others
        return safe_log(inputs[0])
    if name == "broadcast_in_dim" and out.size:
        return _placed(inputs[0], range(op.inputs[0].ndim), op.params["broadcast_dimensions"], out)
    if all(np.shape(array) == value.shape for array, value in zip(inputs, op.inputs, strict=True)):
        return None
    if name in POINTWISE:
        shape = np.broadcast_shapes(*map(np.shape, inputs))
        return _bind(op, [_spread(array, shape) if np.ndim(array) else array for array in inputs])
    if name in REDUCTIONS:
        return _bind(op, [_full_along(inputs[0], op.inputs[0], op.params["axes"])])
    if name in ("squeeze", "reshape") and (name == "squeeze" or op.params["dimensions"] is None):
        before, after = _long_axes(op.inputs[0]), _long_axes(out)
        if [op.inputs[0].shape[axis] for axis in before] == [out.shape[axis] for axis in after]:
            return _placed(inputs[0], before, after, out)
    return _gathered(op, *inputs) if name == "gather" else None


def _stackwise(op: Op, inputs: list[Any]) -> Any:
    """One factorisation or solve for all the rows that share a matrix."""
    if (called := called_by(op.params, [value.ndim for value in op.inputs])) is None:
        return None
    own = slice(-len(called.ndims), None)  # after any constants that JAX has made operands
    arrays = (
        _full_along(array, value, range(value.ndim - ndim, value.ndim))
        for array, value, ndim in zip(inputs[own], op.inputs[own], called.ndims, strict=True)
    )
    return called.function(*arrays)


def _gathered(op: Op, table: Any, indices: Any) -> Any:
    dims, (operand, starts) = op.params["dimension_numbers"], op.inputs
    pairs = zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True)
    same = {axis: other for axis, other in pairs if table.shape[axis] == indices.shape[other] == 1}
    paired = set(dims.start_indices_batching_dims) - set(same.values())
    table = _full_along(table, operand, set(range(operand.ndim)) - set(same))
    return _bind(op, [table, _full_along(indices, starts, {*paired, starts.ndim - 1})])


def _bind(op: Op, inputs: list[Any]) -> Any:
    return op.primitive.bind(*inputs, **op.primitive.get_bind_params(op.params))


def _long_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if size != 1]


def _placed(array: Any, axes: Sequence[int], targets: Sequence[int], out: Value) -> Any:
    sizes = {target: np.shape(array)[axis] for axis, target in zip(axes, targets, strict=True)}
    return jnp.reshape(array, [sizes.get(axis, 1) for axis in range(out.ndim)])


def _full_along(array: Any, value: Value, axes: Any) -> Any:
    return _spread(array, tuple(value.shape[i] if i in axes else size for i, size in enumerate(array.shape)))


def _spread(array: Any, shape: tuple[int, ...]) -> Any:
    return array if np.shape(array) == shape else jnp.broadcast_to(array, shape)
