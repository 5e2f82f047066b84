"""Running a model's block so that its gradient is cheap to trace, to compile and to compute."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ppl.core import runtime
from ppl.program.evaluation import Environment, evaluate, lifted
from ppl.program.folding import Arrays, fold, is_lookup
from ppl.program.ir import Block, Op, Value
from ppl.program.primitives import MOVES, POINTWISE, REDUCTIONS
from ppl.program.slicing import reads

_FEWEST_ROWS = 128
_MOST_COPIED = 2**23
_FEWEST_STEPS = 32
_WIDEST_STEP = 8  # elements of an array, beyond which a step uses vector instructions as it is
_MAPPABLE = {*POINTWISE, *REDUCTIONS, *MOVES, "broadcast_in_dim", "custom_jvp_call", "dot_general", "iota"}


def evaluate_leanly(block: Block, inputs: Environment, data: Arrays) -> list[Any]:
    """The block's outputs, where each of its inputs is among `inputs` or `data`."""
    block, folded = fold(block, data)
    computed = {value for op in block.ops for value in op.outputs}
    used = dict.fromkeys([*(value for op in block.ops for value in reads(op)), *block.outputs])
    known = {value: lifted(folded[value]) for value in used if value in folded and value not in computed}
    known.update(inputs)
    for op in block.ops:
        if op.name == "scan" and _is_narrow(op):
            known.update(zip(op.outputs, _scan(op, known), strict=True))
        elif op.name in ("dot_general", "gather") and (result := _on_data(op, folded, known)) is not None:
            known[op.outputs[0]] = result
        else:
            _run([op], known)
    return _run([], known, block.outputs)


def _run(ops: Sequence[Op], known: Environment, outputs: Sequence[Value] = ()) -> list[Any]:
    return evaluate(Block((), ops, outputs), (), known)


def _on_data(op: Op, folded: Arrays, known: Environment) -> Any | None:
    """A design matrix has its rows put last, for vector instructions. Sound indices need no more checks."""
    (first, second), out = op.inputs, op.outputs[0]
    fixed = first if op.name == "dot_general" else second
    array = folded.get(fixed, fixed.constant)
    if not isinstance(array, np.ndarray) or out.size < _FEWEST_ROWS or runtime.on_accelerator():
        return None
    if op.name == "gather":
        if first.size >= 2**31 or not is_lookup(op, array):
            return None
        params = {**op.params, "mode": lax.GatherScatterMode.PROMISE_IN_BOUNDS}
        return op.primitive.bind(*_run([], known, [first]), array.astype(np.int32), **params)
    is_design = (first.ndim, second.ndim, out.ndim) == (2, 1, 1) and first.shape[0] == out.size > second.size
    summed = op.params["dimension_numbers"][0][0]
    if is_design and list(summed) == [1] and first.size <= _MOST_COPIED and second.dtype == out.dtype:
        return jnp.matmul(*_run([], known, [second]), np.ascontiguousarray(array.T, out.dtype))
    return None


def _is_narrow(op: Op) -> bool:
    """Whether it is a long scan of simple operations on a few numbers."""
    return op.params["length"] >= _FEWEST_STEPS and all(
        inner.name in _MAPPABLE and all(value.size <= _WIDEST_STEP for value in inner.outputs)
        for inner in op.bodies[0].all_ops()
    )


def _scan(op: Op, known: Environment) -> list[Any]:
    """Only the recurrence stays in the loop. What comes before or after it is done for all steps at once."""
    (body,), length, count = op.bodies, op.params["length"], op.carries
    given = _run([], known, op.inputs)
    carries, successors = body.inputs[:count], body.outputs[:count]
    columns = dict(zip(body.inputs[count:], given[count:], strict=True))
    steps = [
        row for row, whole in zip(body.inputs, op.inputs, strict=True) if row in columns and _counts(whole)
    ]
    late, moving = _downstream(body, carries), _downstream(body, body.inputs)
    needed = set(successors)
    for inner in reversed(body.ops):
        if not needed.isdisjoint(inner.outputs):
            needed.update(inner.inputs)
    before, during, after = list[Op](), list[Op](), list[Op]()
    for inner in body.ops:
        if moving.isdisjoint(inner.inputs):
            _run([inner], known)
        elif not late.isdisjoint(inner.inputs):
            (after if needed.isdisjoint(inner.outputs) else during).append(inner)
        elif _takes_row(inner, steps, length) and inner.inputs[0] not in moving:
            columns[inner.outputs[0]] = _run([], known, inner.inputs[:1])[0][:, None]
        else:
            before.append(inner)

    def at_once(ops: list[Op]) -> None:
        made = [value for inner in ops for value in inner.outputs]
        rows = _read_by(ops, [], columns)
        run = jax.vmap(lambda *row: evaluate(Block(rows, ops, made), row, dict(known)))
        columns.update(zip(made, run(*map(columns.get, rows)) if ops else (), strict=True))

    at_once(before)
    rows = _read_by(during, successors, columns)
    kept = _read_by(after, body.outputs[count:], late - {v for inner in after for v in inner.outputs})

    def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = evaluate(Block([*carries, *rows], during, [*successors, *kept]), carry + row, dict(known))
        return results[:count], results[count:]

    options = {name: op.params[name] for name in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(step, given[:count], [columns[row] for row in rows], **options)
    columns.update(zip(kept, stacked, strict=True))
    at_once(after)
    return last + [
        columns[row] if row in columns else jnp.broadcast_to(_run([], known, [row])[0], whole.shape)
        for row, whole in zip(body.outputs[count:], op.outputs[count:], strict=True)
    ]


def _downstream(body: Block, values: Iterable[Value]) -> set[Value]:
    found = set(values)
    for op in body.ops:
        if not found.isdisjoint(op.inputs):
            found.update(op.outputs)
    return found


def _read_by(ops: Sequence[Op], outputs: Sequence[Value], among: Any) -> list[Value]:
    used = dict.fromkeys([*(value for op in ops for value in op.inputs), *outputs])
    return [value for value in used if value in among]


def _counts(column: Value) -> bool:
    return column.ndim == 1 and column.op is not None and column.op.name == "iota"


def _takes_row(op: Op, steps: list[Value], length: int) -> bool:
    """Whether it reads the current step's row of an array that has one for each step."""
    shape = op.inputs[0].shape
    is_row = op.name == "dynamic_slice" and op.inputs[1] in steps
    return is_row and (shape[0], *op.outputs[0].shape) == (length, 1, *shape[1:])
