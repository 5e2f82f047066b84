"""Descriptions that are equal only for traces that are the same in every bit.

The rules are a whitelist. What may behave differently while it looks the same, such as a user's class,
callback or derivative, has none.
"""

from collections.abc import Sequence
from dataclasses import is_dataclass, replace
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from ppl.core import runtime
from ppl.distributions import constraints
from ppl.distributions.arrays import Pytree
from ppl.program.gradients import is_true_derivative
from ppl.program.ir import CUSTOM_DERIVATIVES
from ppl.program.memory import MOST_OPS
from ppl.program.recording import Trace, bare, is_weighted
from ppl.program.structure import PLAIN_TYPES

MOST_BYTES = 2**22  # of the constants of one trace
_FEW = 256
_STANDARD = {id(each) for each in vars(constraints).values() if isinstance(each, constraints.Constraint)}

# JAX gives every call of a jitted function the same jaxpr, and those are most of a model's operations.
_calls: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class _Incomparable(Exception):
    pass


def describe(trace: Trace, opaque: Sequence[str]) -> Any | None:
    """All that a program's nodes are made from, or None if that is too large or cannot be compared."""
    try:
        return (
            runtime.on_accelerator(),
            tuple(opaque),
            trace.layout,
            _Reader().jaxpr(trace.jaxpr),
            _sites(trace),
        )
    except _Incomparable:
        return None


def is_standard(support: Any) -> bool:
    """Whether it is one of `ppl.constraints`, which are told by their identity."""
    return id(support) in _STANDARD


def _sites(trace: Trace) -> list[Any]:
    sites = []
    for name, axes in trace.axes.items():
        site, support = trace.sites[name], trace.supports.get(name)
        facts = bare(site), tuple(axes.items()), jax.tree.structure(site.distribution), is_weighted(site)
        bounded = support and (_fact(replace(support, fixed=None)), _support(support.fixed))
        sites.append((_fact(facts), bounded))
    return sites


class _Reader:
    def __init__(self) -> None:
        self.arrays = self.bytes = 0

    def jaxpr(self, closed: Any) -> Any:
        jaxpr = getattr(closed, "jaxpr", closed)
        if len(jaxpr.eqns) > MOST_OPS:
            raise _Incomparable
        constants = list(map(self._array, getattr(closed, "consts", ())))
        numbers: dict[Any, Any] = {var: at for at, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}
        inputs, equations = [var.aval for var in numbers], []

        def read(atom: Any) -> Any:
            if not isinstance(atom, Literal):
                return numbers[atom]
            return atom.aval, self._array(atom.val) if np.ndim(atom.val) else _bits(atom.val)

        for number, eqn in enumerate(jaxpr.eqns):
            name, params = eqn.primitive.name, eqn.params
            if name in CUSTOM_DERIVATIVES:
                if name != "custom_jvp_call" or not is_true_derivative(name, params):
                    raise _Incomparable
                params = {name: params[CUSTOM_DERIVATIVES[name]]}
            operands = list(map(read, eqn.invars))
            equations.append((eqn.primitive, operands, *params, *map(self._parameter, params.values())))
            for place, var in enumerate(eqn.outvars):
                numbers[var] = number, place
        return inputs, equations, list(map(read, jaxpr.outvars)), constants

    def _parameter(self, item: Any) -> Any:
        kind = type(item)
        if kind in PLAIN_TYPES:
            return item
        if isinstance(item, (tuple, list)):
            return tuple(map(self._parameter, item))
        if isinstance(item, (Jaxpr, ClosedJaxpr)):
            return self._called(item)
        if isinstance(item, (np.ndarray, np.generic, float, jax.Array)):
            return _bits(item)
        is_function = callable(item) and kind is not jax.sharding.Mesh
        if is_function or kind.__module__.partition(".")[0] not in ("jax", "jaxlib", "numpy"):
            raise _Incomparable
        return item

    def _called(self, jaxpr: Any) -> Any:
        if (found := _calls.get(jaxpr)) is None:
            before, found = self.arrays, self.jaxpr(jaxpr)
            if self.arrays == before:  # else it may read an array that the user will change
                _calls[jaxpr] = found
        return found

    def _array(self, array: Any) -> Any:
        self.arrays, self.bytes = self.arrays + 1, self.bytes + array.size * array.dtype.itemsize
        if self.bytes > MOST_BYTES:
            raise _Incomparable
        return _bits(array)


def _fact(item: Any) -> Any:
    """What is known of a site. It may hold no array, which the user could change afterwards."""
    kind = type(item)
    if kind in PLAIN_TYPES:
        return kind, item
    if isinstance(item, tuple):
        return kind, *(map(_fact, item) if len(item) <= _FEW else _labels(item))
    if isinstance(item, (np.generic, float)):
        return _bits(item)
    if is_standard(item):
        return id(item)
    if isinstance(item, jax.tree_util.PyTreeDef):
        return _fact((item.node_data(), *item.children()))
    if isinstance(item, Pytree):
        leaves, layout = jax.tree.flatten(item)
        return _fact((layout, *leaves))
    if isinstance(item, (type, FunctionType)):
        is_ours = item.__module__.partition(".")[0] in ("ppl", "builtins")
        if is_ours and not getattr(item, "__closure__", None):
            return item
    elif is_dataclass(kind):
        return _fact(kind), *map(_fact, vars(item).values())
    raise _Incomparable


def _labels(labels: tuple[Any, ...]) -> tuple[Any, ...]:
    """Those of a long plate, with no call for each."""
    kind, *others = set(map(type, labels))
    if others or not (kind in PLAIN_TYPES or issubclass(kind, (np.integer, np.str_))):
        raise _Incomparable
    return kind, labels


def _support(support: constraints.Constraint | None) -> Any:
    """Its bounds may be arrays, since `reading.py` copies them."""
    if support is None or is_standard(support):
        return _fact(support)
    leaves, layout = jax.tree.flatten(support)
    return _fact(layout), *map(_bits, leaves)


def _bits(array: Any) -> tuple[Any, ...]:
    try:
        array = np.asarray(array)
    except TypeError:  # a random key, or a value of some outer trace
        raise _Incomparable from None
    return array.dtype, array.shape, array.strides, array.tobytes("A")
