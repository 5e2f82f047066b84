"""Taking out of a scan the work that need not wait for the last step."""

from collections.abc import Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ppl.program.evaluation import Environment, evaluate, values_in
from ppl.program.ir import Block, Op, Value
from ppl.program.primitives import MOVES, POINTWISE, REDUCTIONS
from ppl.program.slicing import downstream

_FEWEST_STEPS = 32
_WIDEST_STEP = 8  # elements of an array, beyond which a step uses vector instructions as it is
_MAPPABLE = {*POINTWISE, *REDUCTIONS, *MOVES, "broadcast_in_dim", "custom_jvp_call", "dot_general", "iota"}


def is_narrow(op: Op) -> bool:
    """Whether it is a long scan of simple operations on a few numbers."""
    return op.params["length"] >= _FEWEST_STEPS and all(
        inner.name in _MAPPABLE and all(value.size <= _WIDEST_STEP for value in inner.outputs)
        for inner in op.bodies[0].all_ops()
    )


def run_narrow_scan(op: Op, known: Environment) -> list[Any]:
    """Only the recurrence stays in the loop. What comes before or after it is done for all steps at once."""
    (body,), length, count = op.bodies, op.params["length"], op.carries
    given = values_in(known, op.inputs)
    carries, successors = body.inputs[:count], body.outputs[:count]
    columns = dict(zip(body.inputs[count:], given[count:], strict=True))
    steps = [
        row for row, whole in zip(body.inputs, op.inputs, strict=True) if row in columns and _counts(whole)
    ]
    late, moving = downstream(body, carries), downstream(body, body.inputs)
    needed = set(successors)
    for inner in reversed(body.ops):
        if not needed.isdisjoint(inner.outputs):
            needed.update(inner.inputs)
    before, during, after = list[Op](), list[Op](), list[Op]()
    for inner in body.ops:
        if moving.isdisjoint(inner.inputs):
            evaluate(Block((), [inner], ()), (), known)
        elif not late.isdisjoint(inner.inputs):
            (after if needed.isdisjoint(inner.outputs) else during).append(inner)
        elif _takes_row(inner, steps, length) and inner.inputs[0] not in moving:
            columns[inner.outputs[0]] = values_in(known, inner.inputs[:1])[0][:, None]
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
        columns[row] if row in columns else jnp.broadcast_to(values_in(known, [row])[0], whole.shape)
        for row, whole in zip(body.outputs[count:], op.outputs[count:], strict=True)
    ]


def _read_by(ops: Sequence[Op], outputs: Sequence[Value], among: Container[Value]) -> list[Value]:
    used = dict.fromkeys([*(value for op in ops for value in op.inputs), *outputs])
    return [value for value in used if value in among]


def _counts(column: Value) -> bool:
    return column.ndim == 1 and column.op is not None and column.op.name == "iota"


def _takes_row(op: Op, steps: list[Value], length: int) -> bool:
    """Whether it reads the current step's row of an array that has one for each step."""
    shape = op.inputs[0].shape
    is_row = op.name == "dynamic_slice" and op.inputs[1] in steps
    return is_row and (shape[0], *op.outputs[0].shape) == (length, 1, *shape[1:])
