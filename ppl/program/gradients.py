"""A function's value and gradient as a block. Differentiating is dear, so it is done once for a structure."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax

from ppl.core.errors import PACKAGE
from ppl.program.compilation import MOST_CACHED
from ppl.program.evaluation import evaluate, stage
from ppl.program.ir import CUSTOM_DERIVATIVES, Block, Value
from ppl.program.structure import Structure

_TRUSTED = tuple(f" at {folder}" for folder in (PACKAGE, f"{Path(jax.__file__).parent}{os.sep}"))
_WRAPPERS = "custom_derivatives.py"  # JAX's, which hide whose rule they call


def stage_gradient(function: Callable[..., Any], *examples: Any) -> Block:
    """The block for a scalar `function` of arrays like `examples`, and for its gradient in the first."""
    block = stage(function, *examples).block
    structure, count = Structure(block), len(examples)

    def lifted(*arrays: Any) -> Any:
        return evaluate(block, arrays[:count], dict(zip(structure.constants, arrays[count:], strict=True)))[0]

    is_decided = all(is_true_derivative(op.name, op.params) for op in block.all_ops())
    known = _known(structure.key) if is_decided else []
    if not known:
        constants = (value.constant for value in structure.constants)
        known.append(stage(jax.value_and_grad(lifted), *examples, *constants).block)
    inputs = known[0].inputs
    bound = dict(zip(inputs[count:], structure.constants, strict=True))
    return _copy(replace(known[0], inputs=inputs[:count]), bound)


@lru_cache(MOST_CACHED)
def _known(_structure: Hashable) -> list[Block]:
    """Where the gradient is kept, with the constants as further inputs, so that it holds no data."""
    return []


def is_true_derivative(name: str, params: dict[str, Any]) -> bool:
    """Whether its structure decides its derivative. A user's own rule may do anything, and read any data."""
    if name not in CUSTOM_DERIVATIVES:
        return True
    if name == "custom_vjp_call" or params.get("num_consts"):
        return False
    parts = params[CUSTOM_DERIVATIVES[name]].jaxpr, params.get("jvp_jaxpr_fun")
    sources = (part.debug_info.func_src_info for part in parts if part is not None)
    return all(_WRAPPERS not in source and any(each in source for each in _TRUSTED) for source in sources)


def _copy(block: Block, copies: dict[Value, Value]) -> Block:
    """The block with the values in `copies` replaced."""

    def read(values: Sequence[Value]) -> list[Value]:
        return [copies.get(value, value) for value in values]

    ops = []
    for op in block.ops:
        bodies, outputs = (
            [_copy(body, copies) for body in op.bodies],
            [Value(v.shape, v.dtype) for v in op.outputs],
        )
        ops.append(replace(op, inputs=read(op.inputs), outputs=outputs, bodies=bodies))
        for old, new in zip(op.outputs, outputs, strict=True):
            copies[old], new.op = new, ops[-1]
    return Block(block.inputs, ops, read(block.outputs))
