"""Which sites each value depends on. The answer may name too many, never too few."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax.ad_checkpoint import checkpoint_name

from ppl.program.ir import CUSTOM_DERIVATIVES, Block, Op, Value

_PREFIX = "ppl site: "


class Source(NamedTuple):
    name: str
    lagged: bool = False  # from an earlier step of a scan


Sources = frozenset[Source]


def mark(value: Any, name: str) -> Any:
    """The same value, known from here on as the site's."""
    return checkpoint_name(value, _PREFIX + name)


def marked_site(op: Op) -> str | None:
    label = op.params["name"] if op.name == "name" else ""
    return label.removeprefix(_PREFIX) if label.startswith(_PREFIX) else None


class Flow:
    """The nearest sites upstream of each value, and in `feeding` of each site's own mark."""

    def __init__(self, block: Block) -> None:
        self.sources: dict[Value, Sources] = defaultdict(frozenset)
        self.feeding: dict[str, Sources] = defaultdict(frozenset)
        self._run(block, [frozenset()] * len(block.inputs))

    def of(self, values: Sequence[Value]) -> Sources:
        return frozenset().union(*(self.sources[value] for value in values))

    def _run(self, block: Block, inputs: Sequence[Sources]) -> list[Sources]:
        self.sources.update(zip(block.inputs, inputs, strict=True))
        for op in block.ops:
            self.sources.update(zip(op.outputs, self._apply(op), strict=True))
        return [self.sources[value] for value in block.outputs]

    def _apply(self, op: Op) -> list[Sources]:
        if (name := marked_site(op)) is not None:
            self.feeding[name] |= self.of(op.inputs)
            return [frozenset({Source(name)})]
        inputs = [self.sources[value] for value in op.inputs]
        if op.name == "scan":
            return self._scan(op, inputs)
        if op.name in CUSTOM_DERIVATIVES:
            return self._run(op.bodies[0], inputs)
        if op.name == "cond":
            branches = [self._run(branch, ()) for branch in op.bodies]
            return [inputs[0].union(*each) for each in zip(*branches, strict=True)]
        joined = frozenset().union(*inputs)
        for body in [*op.bodies] * 2:  # a while loop, whose test and body feed each other
            joined = joined.union(*self._run(body, [joined] * len(body.inputs)))
        return [joined] * len(op.outputs)

    def _scan(self, op: Op, inputs: list[Sources]) -> list[Sources]:
        (body,) = op.bodies
        inside = {marked_site(inner) for inner in body.all_ops()}
        while True:
            outputs = self._run(body, inputs)
            grown = [
                before | {Source(name, lagged or name in inside) for name, lagged in after}
                for before, after in zip(inputs[: op.carries], outputs, strict=False)
            ]
            if grown == inputs[: op.carries]:
                return outputs if op.params["length"] else grown + outputs[op.carries :]
            inputs = grown + inputs[op.carries :]
