"""Proving that a value is jointly affine in some inputs, or free of them.

The rules are a whitelist. Any other primitive that reads a dependent value proves nothing, and neither does a
function with a custom derivative, since the coefficients are afterwards found by differentiating.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum

from ppl.program.ir import Block, Op, Value
from ppl.program.primitives import MOVES
from ppl.program.slicing import reads


class Degree(IntEnum):
    FREE = 0
    AFFINE = 1
    OTHER = 2


_LINEAR = "add add_any broadcast_in_dim copy cumsum device_put name neg reduce_sum reduce_window_sum sub"
_PRODUCTS = ("conv_general_dilated", "dot_general", "mul")

# The operands in which a primitive is jointly affine, while the others stay fixed.
_OPERANDS = {
    **dict.fromkeys(_LINEAR.split(), slice(None)),
    **{name: slice(count or None) for name, count in MOVES.items()},
    **dict.fromkeys(["scatter", "scatter-add", "scatter-sub"], slice(0, None, 2)),
    "div": slice(1),
    "select_n": slice(1, None),
    "triangular_solve": slice(1, None),
}


class Degrees:
    """The degree in `variables` of each value of a block, those inside its scans and branches included."""

    def __init__(self, block: Block, variables: Iterable[Value]) -> None:
        self._found = defaultdict(lambda: Degree.FREE, dict.fromkeys(variables, Degree.AFFINE))
        self._run(block, [self._found[value] for value in block.inputs])

    def __call__(self, *values: Value) -> Degree:
        """The highest degree among the values."""
        return max((self._found[value] for value in values), default=Degree.FREE)

    def _run(self, block: Block, inputs: Sequence[Degree]) -> list[Degree]:
        self._found.update(zip(block.inputs, inputs, strict=True))
        for op in block.ops:
            self._found.update(zip(op.outputs, self._apply(op), strict=True))
        return [self._found[value] for value in block.outputs]

    def _apply(self, op: Op) -> list[Degree]:
        inputs = [self._found[value] for value in op.inputs]
        if not self(*reads(op)):
            return [Degree.FREE] * len(op.outputs)
        if op.name == "scan":
            return self._scan(op, inputs)
        if op.name == "cond" and not inputs[0]:
            return [max(each) for each in zip(*(self._run(body, ()) for body in op.bodies), strict=True)]
        return [max(inputs) if _is_affine(op, inputs) else Degree.OTHER] * len(op.outputs)

    def _scan(self, op: Op, inputs: list[Degree]) -> list[Degree]:
        carried = inputs[: op.carries]
        while True:
            outputs = self._run(op.bodies[0], carried + inputs[op.carries :])
            grown = list(map(max, carried, outputs))
            if grown == carried:
                return carried + outputs[op.carries :]
            carried = grown


def _is_affine(op: Op, inputs: list[Degree]) -> bool:
    dependent = {position for position, degree in enumerate(inputs) if degree}
    if op.name in _PRODUCTS:
        return len(dependent) == 1
    if op.name == "integer_pow":
        return op.params["y"] == 1
    return op.name in _OPERANDS and dependent <= set(range(len(inputs))[_OPERANDS[op.name]])
