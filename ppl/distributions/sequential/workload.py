"""How XLA should compile a function for the CPU, judged from the operations in it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from ppl.core.runtime import ONE_KERNEL, USUAL_OPTIONS, WHOLE_SUMS
from ppl.sequences.linalg import MOST_TILED_ROWS, MOST_TILED_SIZE

_MOST_UNSHARED = 2**17  # entries of an operation, up to which waking a second core costs more than it saves
_TILED_PRODUCTS = {"xla_cpu_multi_thread_eigen": False}  # large products still use every core
# At level 3, LLVM unrolls a row of up to about 36 entries into scalar code before it can be vectorised.
_FEWER_UNROLLED = {"xla_backend_optimization_level": 2}
_LAPACK = {"cholesky", "eigh", "lu", "qr", "svd", "triangular_solve"}
_PASSING = {"broadcast_in_dim", "dynamic_slice", "dynamic_update_slice", "reshape"}


class Workload(NamedTuple):
    is_large: bool
    """Whether some operation is worth sharing between cores."""
    has_large_product: bool
    has_lapack: bool

    @classmethod
    def of(cls, jaxpr: Jaxpr) -> "Workload":
        operations = list(_operations(jaxpr))
        computed = (each for each in operations if each.primitive.name not in _PASSING)
        return cls(
            any(_entries(value) > _MOST_UNSHARED for each in computed for value in each.outvars),
            any(map(_is_large_product, operations)),
            any(each.primitive.name in _LAPACK for each in operations),
        )

    @property
    def suits_one_kernel(self) -> bool:
        """One kernel runs on one core, and has only slow ways to do a library's work."""
        return not any(self)

    @property
    def options(self) -> dict[str, Any]:
        """Library calls and a second core are allowed only where there is work for them."""
        options = USUAL_OPTIONS | _TILED_PRODUCTS | _FEWER_UNROLLED
        options |= WHOLE_SUMS if self.has_large_product else ONE_KERNEL
        if not self.is_large:
            options["xla_disable_hlo_passes"] = (
                f"{options['xla_disable_hlo_passes']},cpu-parallel-task-assigner"
            )
        return options


def _operations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Those within loops, branches and calls, in place of these."""
    for equation in jaxpr.eqns:
        bodies = list(jaxprs_in_params(equation.params))
        for body in bodies:
            yield from _operations(body)
        if not bodies:
            yield equation


def _entries(value: Any) -> int:
    return math.prod(getattr(value.aval, "shape", ()))


def _is_large_product(operation: Any) -> bool:
    """Whether it multiplies two matrices for which XLA writes no loop of its own."""
    if operation.primitive.name != "dot_general":
        return False
    (inner, _), (batch, _) = operation.params["dimension_numbers"]
    left, right = (value.aval.shape for value in operation.invars)
    depth, count = (math.prod(left[axis] for axis in axes) for axes in (inner, batch))
    sides = [math.prod(shape) // max(depth * count, 1) for shape in (left, right)]
    return min(sides) > 1 and (max(*sides, depth) > MOST_TILED_SIZE or min(sides) > MOST_TILED_ROWS)
