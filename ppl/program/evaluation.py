"""Running a block in JAX, so that it can be differentiated, mapped and compiled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from ppl.program.ir import LIFTED, Block, Op, Value, convert
from ppl.program.plain import plain_form
from ppl.program.slicing import reads, slice_between

Environment = dict[Value, Any]
_CHEAPER_TO_REPEAT = ("broadcast_in_dim", "iota")


def evaluate(block: Block, inputs: Sequence[Any], known: Environment | None = None) -> list[Any]:
    """The block's outputs. Constants that `known` lacks keep their values."""
    known = {} if known is None else known
    known.update(zip(block.inputs, inputs, strict=True))
    _run(block.ops, known)
    return values_in(known, block.outputs)


def values_in(known: Environment, values: Sequence[Value]) -> list[Any]:
    """The arrays behind values that are `known` or constant."""
    return [_read(value, known) for value in values]


def with_invariants(block: Block, constants: Environment) -> Callable[..., list[Any]]:
    """The block as a function. What depends on constants alone is computed now, outside any later loop."""
    once, rest = split_invariants(block)
    _run(once, constants)
    return lambda *inputs: evaluate(rest, inputs, dict(constants))


def split_invariants(block: Block) -> tuple[list[Op], Block]:
    """The operations that depend on constants alone, and what is left to do for each input."""
    varying = set(block.inputs)
    once, each_time = [], []
    for op in block.ops:
        if not varying.isdisjoint(reads(op)):
            varying.update(op.outputs)
            each_time.append(op)
        else:
            once.append(op)
            if op.name in _CHEAPER_TO_REPEAT:
                each_time.append(op)
    return once, Block(block.inputs, each_time, block.outputs)


@dataclass(frozen=True)
class Staged:
    """A traced function from arrays to a pytree of them."""

    block: Block
    layout: Any

    def __call__(self, *inputs: Any) -> Any:
        return self.layout.unflatten(evaluate(self.block, inputs))


def stage(function: Callable[..., Any], *examples: Any, lift: bool = False) -> Staged:
    """Trace `function` on arrays like `examples`. `lift` is for a model, whose scalars may be data."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    block = convert(jaxpr, lift=lift)
    return Staged(slice_between(block.inputs, block.outputs), jax.tree.structure(shapes))


def _read(value: Value, known: Environment) -> Any:
    if value in known:
        return known[value]
    assert value.constant is not None
    return value.constant if value.baked else lifted(value.constant)


def lifted(constant: Any) -> Any:
    """The constant, such that `stage` makes it an argument even if it is a scalar."""
    return constant if constant.shape else checkpoint_name(constant, LIFTED)


def _run(ops: Sequence[Op], known: Environment) -> None:
    for op in ops:
        results = _apply(op, values_in(known, op.inputs), known)
        known.update(zip(op.outputs, results, strict=True))


def _apply(op: Op, inputs: list[Any], known: Environment) -> Sequence[Any]:
    def call(body: Block, arguments: Sequence[Any]) -> list[Any]:
        return evaluate(body, arguments, known)

    if op.name == "name":
        return inputs
    if op.name == "scan":

        def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            outputs = call(op.bodies[0], carry + row)
            return outputs[: op.carries], outputs[op.carries :]

        options = {name: op.params[name] for name in ("length", "reverse", "unroll")}
        carry, stacked = lax.scan(step, inputs[: op.carries], inputs[op.carries :], **options)
        return carry + stacked
    if op.name == "while":
        test, body = op.bodies

        def advance(carry: list[Any]) -> list[Any]:
            if not test.outputs[0].shape:
                return call(body, carry)
            (going,) = call(test, carry)  # under `vmap`, each row stops in its own time
            return [
                lax.select(lax.broadcast_in_dim(going, new.shape, range(going.ndim)), new, old)
                for new, old in zip(call(body, carry), carry, strict=True)
            ]

        return lax.while_loop(lambda carry: call(test, carry)[0].any(), advance, inputs)
    if op.name == "cond":
        return lax.switch(inputs[0], [partial(call, branch, ()) for branch in op.bodies])
    if (result := plain_form(op, inputs)) is not None:
        return [result]
    results = op.primitive.bind(*inputs, **op.primitive.get_bind_params(op.params))
    return results if op.primitive.multiple_results else [results]
