"""Splitting the rows of large data over several devices.

Only the data is placed. XLA works out how each operation follows it, and where partial sums must meet.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppl.core import runtime
from ppl.program.ir import Block
from ppl.program.slicing import reads

FEWEST_ROWS = 2**16  # below which the devices would mostly wait for each other

# Two calls that reached the devices in different orders would each wait for the other's partial sums.
TURN = threading.Lock()


class Split(NamedTuple):
    """An array whose `axis` of `length` rows lies on `devices`, in equal parts once it is padded."""

    axis: int
    length: int
    devices: int

    @property
    def sharding(self) -> NamedSharding:
        mesh = Mesh(np.array(jax.local_devices()[: self.devices]), ("rows",))
        return NamedSharding(mesh, PartitionSpec(*[None] * self.axis, "rows"))

    def placed(self, array: np.ndarray) -> jax.Array:
        padding = [(0, 0)] * array.ndim
        padding[self.axis] = 0, -self.length % self.devices
        return jax.device_put(np.pad(array, padding) if padding[self.axis][1] else array, self.sharding)

    def trimmed(self, array: jax.Array) -> jax.Array:
        """Compiled code, unlike its arguments, may hold unequal parts. So the padding enters no result."""
        rows = lax.slice_in_dim(array, 0, self.length, axis=self.axis)
        return lax.with_sharding_constraint(rows, self.sharding)


def splits(block: Block, constants: Sequence[Any]) -> tuple[Split | None, ...]:
    """How each of the block's constants is split, if it is: along its longest axis."""
    if (devices := runtime.sharding_devices()) == 1 or _loops_over_rows(block):
        return (None,) * len(constants)
    return tuple(
        Split(int(np.argmax(array.shape)), max(array.shape), devices)
        if isinstance(array, np.ndarray) and _is_long(array)
        else None
        for array in constants
    )


def _loops_over_rows(block: Block) -> bool:
    """A long series is read step by step, and each step would be fetched from another device."""
    loops = (op for op in block.all_ops() if op.name in ("scan", "while"))
    return any(_is_long(value) for op in loops for value in reads(op))


def _is_long(array: Any) -> bool:
    return max(array.shape, default=0) >= FEWEST_ROWS
