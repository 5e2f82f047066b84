"""What a block computes, apart from the data that it computes it on."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from ppl.program.ir import CUSTOM_DERIVATIVES, Block, Op, Value, convert_baked

PLAIN_TYPES = frozenset({str, int, bool, type(None)})


class Structure:
    """A block's `key`, which is equal for blocks that differ only in their lifted `constants`."""

    def __init__(self, block: Block) -> None:
        self.constants: list[Value] = []
        self._numbers: dict[Value, Hashable] = {}
        self.key = self._block(block)

    def _block(self, block: Block) -> Hashable:
        inputs = tuple((self._define(value), value.shape, value.dtype) for value in block.inputs)
        return inputs, tuple(map(self._op, block.ops)), tuple(map(self._use, block.outputs))

    def _op(self, op: Op) -> Hashable:
        if op.name == "scan":
            params: Hashable = op.carries, op.params["length"], op.params["reverse"], op.params["unroll"]
        elif op.name in ("name", "while", "cond", *CUSTOM_DERIVATIVES):
            params = None  # the bodies decide the value; `gradients.py` sees to custom derivatives
        else:
            params = _hashable(sorted(op.params.items()))
        uses, bodies = tuple(map(self._use, op.inputs)), tuple(map(self._block, op.bodies))
        return op.name, params, uses, bodies, tuple(map(self._define, op.outputs))

    def _define(self, value: Value) -> Hashable:
        return self._numbers.setdefault(value, len(self._numbers))

    def _use(self, value: Value) -> Hashable:
        if value in self._numbers:
            return self._numbers[value]
        if value.baked:
            return _hashable(value.constant)
        self.constants.append(value)
        return self._define(value), value.shape, value.dtype


def _hashable(item: Any) -> Hashable:
    if type(item) in PLAIN_TYPES:
        return item
    if isinstance(item, (Jaxpr, ClosedJaxpr)):
        return Structure(convert_baked(item)).key
    if isinstance(item, (tuple, list)):
        return tuple(map(_hashable, item))
    if isinstance(item, (np.ndarray, float)):
        array = np.asarray(item)
        return array.shape, array.dtype, array.tobytes()
    return item if isinstance(item, Hashable) else object()  # what cannot be compared is never shared
