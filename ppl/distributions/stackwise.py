"""Functions of stacks of matrices, which a trace shows as one call when the stack is tall.

In one case of a mixture all the rows have the same matrix, and such a call can then be made for that one.
"""

import math
from collections.abc import Callable
from functools import wraps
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


_BY_NAME: dict[str, Stackwise] = {}


def stackwise(*ndims: int) -> Callable[[Function], Function]:
    """For a function whose first argument is the stack of matrices."""

    def decorate(function: Function) -> Function:
        def call(*arrays: Array) -> Array:
            return function(*arrays)

        call.__name__ = call.__qualname__ = f"ppl_stackwise_{function.__name__}"
        _BY_NAME[call.__name__] = Stackwise(function, ndims)
        whole = jax.custom_jvp(call)
        whole.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))

        @wraps(function)
        def chosen(*arrays: Any) -> Array:
            is_tall = math.prod(np.shape(arrays[0])[:-2]) >= _FEWEST_MATRICES
            return (whole if is_tall else function)(*arrays)

        return chosen

    return decorate


def called_by(params: dict[str, Any]) -> Stackwise | None:
    """What a `custom_jvp_call` with these parameters calls, if it is such a function."""
    return _BY_NAME.get(params["call_jaxpr"].jaxpr.debug_info.func_name)
