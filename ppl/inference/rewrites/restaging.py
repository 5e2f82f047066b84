"""Tracing a block again, in a form of which the analyses can prove more."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ppl.inference.rewrites.summing.compact import evaluate_compactly
from ppl.program.evaluation import evaluate, stage, values_in
from ppl.program.ir import Block, Op, Value

Rule = Callable[[Op, list[Any]], Any]  # an operation's result, or None to leave it as it is


def restaged(function: Callable[..., Any], inputs: Sequence[Value]) -> Block:
    """The block of a function of arrays like `inputs`."""
    return stage(function, *(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs)).block


def without_scans(block: Block) -> Block:
    """The block with each Markov scan done for all its steps at once."""

    def run(*inputs: Any) -> list[Any]:
        outputs = zip(evaluate_compactly(block, inputs), block.outputs, strict=True)
        return [jnp.broadcast_to(array, value.shape) for array, value in outputs]

    return restaged(run, block.inputs) if any(op.name == "scan" for op in block.ops) else block


def rewritten(block: Block, rule: Rule) -> Block:
    def run(*inputs: Any) -> list[Any]:
        known = dict(zip(block.inputs, inputs, strict=True))
        for op in block.ops:
            if (result := rule(op, values_in(known, op.inputs))) is None:
                evaluate(Block((), [op], ()), (), known)
            else:
                known[op.outputs[0]] = result
        return values_in(known, block.outputs)

    return restaged(run, block.inputs)
