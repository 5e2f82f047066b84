"""Compiled functions in a form that other machines can run: `jax.export`'s, which holds no Python."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax import export
from threadpoolctl import threadpool_limits

from ppl.core.errors import ModelError

_PROCESS = uuid.uuid4().int  # process numbers repeat from one container to the next


class Portable(NamedTuple):
    """A function of flat arrays, which is compiled for the machine on which it is unpickled."""

    code: bytes
    constants: list[Any]
    options: Mapping[str, Any]
    has_float64: bool
    version: str  # of JAX
    home: int  # the sender's process

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, tuple(self)


def portable(
    function: Callable[..., Any], constants: Sequence[Any], examples: Any, options: Mapping[str, Any]
) -> Portable:
    """`function(constants, *examples)`, from the leaves of its arguments to those of its result."""
    leaves, layout = jax.tree.flatten(examples)

    def flat(constants: list[Any], leaves: list[Any]) -> list[Any]:
        return jax.tree.leaves(function(constants, *jax.tree.unflatten(layout, leaves)))

    try:
        code = bytes(export.export(jax.jit(flat))(list(constants), leaves).serialize())
    except (NotImplementedError, ValueError) as error:
        raise ModelError(
            "The model cannot be sent to the executor, since it calls back into Python or a foreign library. "
            f"Drop `executor`. JAX says: {str(error).splitlines()[0]}"
        ) from error
    has_float64 = jax.dtypes.canonicalize_dtype(float).itemsize == 8
    return Portable(code, jax.device_get(list(constants)), options, has_float64, jax.__version__, _PROCESS)


def _arrive(
    code: bytes, constants: list[Any], options: Mapping[str, Any], has_float64: bool, version: str, home: int
) -> Callable[..., Any]:
    if version != jax.__version__:
        raise RuntimeError(f"it has JAX {jax.__version__}, and the work is for {version}")
    exported = export.deserialize(bytearray(code))
    device = jax.local_devices(backend=exported.platforms[0])[0]  # of the sender's kind, to round alike
    with jax.enable_x64(has_float64), jax.default_device(device):
        constants = jax.device_put(constants, device)
        examples = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in exported.in_avals]
        lowered = jax.jit(exported.call).lower(constants, examples[len(constants) :])
        executable = lowered.compile(dict(options))
    if home != _PROCESS:
        threadpool_limits(1, "blas")  # as at home, since BLAS rounds differently on more threads

    def run(*leaves: Any) -> list[Any]:
        with jax.enable_x64(has_float64):
            return jax.device_get(executable(constants, list(leaves)))

    return run
