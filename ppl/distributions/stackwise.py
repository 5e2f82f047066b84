"""Functions of stacks of matrices, which a trace shows as one call when the stack is tall.

In one case of a mixture all the rows have the same matrix, and such a call can then be made for that one.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

_FEWEST_MATRICES = 32

Function = Callable[..., Array]


class Stackwise(NamedTuple):
    function: Function
    ndims: tuple[int, ...]
    """Of one member of each argument. The axes before those broadcast."""
    ranks: tuple[int, ...]
    """Of each whole argument."""


_BY_NAME: dict[str, Stackwise] = {}


def stackwise(*ndims: int) -> Callable[[Function], Function]:
    """For a function whose first argument is the stack of matrices."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def chosen(*arrays: Any) -> Array:
            if math.prod(np.shape(arrays[0])[:-2]) < _FEWEST_MATRICES:
                return function(*arrays)
            return _as_one_call(Stackwise(function, ndims, tuple(map(np.ndim, arrays))))(*arrays)

        return chosen

    return decorate


def called_by(params: dict[str, Any], ranks: Sequence[int]) -> Stackwise | None:
    """What a `custom_jvp_call` on operands of these ranks calls, if it is such a function as it was called.

    `vmap` keeps a call's name, but adds axes to its operands that the function would take for its own.
    """
    called = _BY_NAME.get(params["call_jaxpr"].jaxpr.debug_info.func_name)
    return called if called and tuple(ranks[-len(called.ranks) :]) == called.ranks else None


@cache
def _as_one_call(called: Stackwise) -> Function:
    def call(*arrays: Array) -> Array:
        return called.function(*arrays)

    name = "_".join(["ppl_stackwise", called.function.__name__, *map(str, called.ranks)])
    call.__name__ = call.__qualname__ = name
    _BY_NAME[name] = called
    whole = jax.custom_jvp(call)
    whole.defjvp(lambda primals, tangents: jax.jvp(called.function, primals, tangents))
    return whole
