"""A jaxpr in the form that the analyses read: calls inlined, constants apart, and each value's origin known.

This file alone knows how JAX's control-flow primitives lay out their operands.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Primitive

LIFTED = "ppl: lifted"  # names a scalar that must stay an argument
_INLINED = {"jit": "jaxpr", "closed_call": "call_jaxpr", "eval_jaxpr": "call_jaxpr", "remat2": "jaxpr"}
CUSTOM_DERIVATIVES = {
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}
_serials = itertools.count()


@dataclass(eq=False, slots=True)
class Value:
    """An array. A constant is an argument of the compiled code, unless it is `baked` into it."""

    shape: tuple[int, ...]
    dtype: Any
    constant: Any = None
    baked: bool = False
    op: Op | None = field(default=None, repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False, slots=True)
class Op:
    """One primitive. Its `bodies` read outer values directly, so `inputs` are only what is passed in.

    A scan's inputs are its `carries` initial values, then its xs; a while's, its initial values; a cond's,
    its index. Functions with custom derivatives keep their own inputs, and are run through `params`.
    """

    primitive: Primitive
    params: dict[str, Any]
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    bodies: Sequence[Block] = ()
    carries: int = 0
    scope: object = None  # the same for the operations of one block
    in_library: bool = False  # inside a jitted function
    serial: int = field(default_factory=_serials.__next__)

    @property
    def name(self) -> str:
        return self.primitive.name


@dataclass(eq=False, slots=True, weakref_slot=True)
class Block:
    inputs: Sequence[Value]
    ops: Sequence[Op]
    outputs: Sequence[Value]

    def all_ops(self) -> Iterator[Op]:
        """The operations, those of nested blocks included."""
        for op in self.ops:
            yield op
            for body in op.bodies:
                yield from body.all_ops()


def convert(jaxpr: Any, *, lift: bool) -> Block:
    """With `lift`, scalars that may come from data become arguments, as arrays always do."""
    return _Converter(lift=lift, bake_all=False).block(jaxpr, [])


def convert_baked(jaxpr: Any) -> Block:
    """For a jaxpr that is run as it stands, constants and all."""
    return _Converter(lift=False, bake_all=True).block(jaxpr, [])


def solved_map(op: Op) -> Block:
    """The linear map that a `custom_linear_solve` inverts. It takes the first operands, then the unknowns."""
    return convert_baked(op.params["jaxprs"].matvec)


@dataclass
class _Converter:
    lift: bool
    bake_all: bool
    in_library: bool = False
    ops: list[Op] = field(default_factory=list)

    def block(self, jaxpr: Any, bound: Sequence[Value]) -> Block:
        """The jaxpr, with its first inputs tied to outer values."""
        inner = _Converter(self.lift, self.bake_all, self.in_library)
        inputs = [_value(var) for var in getattr(jaxpr, "jaxpr", jaxpr).invars[len(bound) :]]
        return Block(inputs, inner.ops, inner.inline(jaxpr, [*bound, *inputs]))

    def inline(self, closed: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, array in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            known[var] = _constant(var, array, baked=self.bake_all)

        def read(atom: Any, is_argument: bool) -> Value:
            if not isinstance(atom, Literal):
                return known[atom]
            # An integer operand is index arithmetic, unless it is handed on to a function.
            may_be_data = is_argument or np.issubdtype(_value(atom).dtype, np.floating)
            return _constant(atom, atom.val, baked=self.in_library or not (self.lift and may_be_data))

        for eqn in jaxpr.eqns:
            passes_on = eqn.primitive.name in ("jit", "name", "convert_element_type")
            outputs = self.equation(eqn, [read(atom, passes_on) for atom in eqn.invars])
            known.update(zip(eqn.outvars, outputs, strict=True))
        return [read(atom, True) for atom in jaxpr.outvars]

    def equation(self, eqn: JaxprEqn, inputs: list[Value]) -> Sequence[Value]:
        name, params = eqn.primitive.name, eqn.params
        if name in _INLINED:
            library = _Converter(self.lift, self.bake_all, self.in_library or name == "jit", self.ops)
            return library.inline(params[_INLINED[name]], inputs)
        if name == "name" and params["name"] == LIFTED:
            inputs[0].baked = self.bake_all
            return inputs
        if name == "convert_element_type" and inputs[0].dtype == params["new_dtype"]:
            return inputs
        if name == "pow" and inputs[1].shape == () and inputs[1].constant is not None:
            inputs[1].baked = True  # a known exponent is many times quicker
        bodies, carries = [], 0
        if name == "scan":
            fixed, carries = _scan_layout(params, inputs)
            bodies, inputs = [self.block(params["jaxpr"], inputs[:fixed])], inputs[fixed:]
        elif name == "while":
            first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            test = self.block(params["cond_jaxpr"], inputs[:first])
            bodies, inputs = [test, self.block(params["body_jaxpr"], inputs[first:second])], inputs[second:]
        elif name == "cond":
            bodies, inputs = [self.block(branch, inputs[1:]) for branch in params["branches"]], inputs[:1]
        elif name in CUSTOM_DERIVATIVES:
            bodies = [convert_baked(params[CUSTOM_DERIVATIVES[name]])]
        outputs = [_value(var) for var in eqn.outvars]
        op = Op(eqn.primitive, params, inputs, outputs, bodies, carries, id(self.ops), self.in_library)
        for output in outputs:
            output.op = op
        self.ops.append(op)
        return outputs


def _scan_layout(params: dict[str, Any], inputs: list[Value]) -> tuple[int, int]:
    """How many operands are constants, and how many are carried."""
    if "num_consts" in params:  # before jax 0.11
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].update(inputs).unpack()
    return len(constants), len(carried)


def _value(var: Any) -> Value:
    return Value(tuple(var.aval.shape), var.aval.dtype)


def _constant(var: Any, array: Any, *, baked: bool) -> Value:
    if not jax.dtypes.issubdtype(var.aval.dtype, jax.dtypes.prng_key):
        array = np.asarray(array, var.aval.dtype)
    return Value(tuple(var.aval.shape), var.aval.dtype, array, baked)
