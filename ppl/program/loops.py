"""A scan of a traced model, cut open so that its steps can be run one at a time."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ppl.program.evaluation import evaluate
from ppl.program.flow import marked_site
from ppl.program.ir import Block, Op, Value
from ppl.program.program import Node
from ppl.program.slicing import reads, slice_between


class Loop:
    """A step reads the `carries`, a row of each of the `columns`, its own sites, and values from outside."""

    def __init__(self, op: Op, nodes: Mapping[str, Node]) -> None:
        self.op, (self.body,) = op, op.bodies
        self.length: int = op.params["length"]
        self.carries = list(self.body.inputs[: op.carries])
        self.initial = dict(zip(self.carries, op.inputs, strict=False))
        self.successors = dict(zip(self.carries, self.body.outputs, strict=False))
        self.columns = dict(zip(self.body.inputs[op.carries :], op.inputs[op.carries :], strict=True))
        self.sites = {name: inner.outputs[0] for inner in self.body.ops if (name := marked_site(inner))}
        self.random = {value: name for name, value in self.sites.items() if nodes[name].is_random}
        self.computed = {value for inner in self.body.ops for value in inner.outputs}
        # What each output of the scan, or array that it runs over, is at one step.
        self.at_step = {whole: row for row, whole in self.columns.items()}
        self.at_step.update(zip(op.outputs, self.body.outputs, strict=True))
        for node in (nodes[name] for name in self.random.values()):
            for whole, axis in zip(node.parameters, node.site.varying[-1], strict=True):
                if axis is not None and whole not in self.at_step:  # JAX hands such a column straight on
                    self.at_step[whole] = row = Value(whole.shape[1:], whole.dtype)
                    self.columns[row] = whole

    @classmethod
    def around(cls, name: str, nodes: Mapping[str, Node]) -> "Loop | None":
        """The outermost scan whose step holds the site, unless nothing is computed there."""
        values = [node.log_prob or node.value for node in nodes.values()]
        for op in slice_between([], values).ops:
            whole = op.outputs[0].op  # a slice holds a pruned copy
            if op.name == "scan" and whole and name in map(marked_site, whole.bodies[0].ops):
                return cls(whole, nodes)
        return None

    def cut(self, known: Collection[Value], outputs: Sequence[Value]) -> Block:
        """The part of a step that gives `outputs`. Its inputs are all that it reads, but for constants.

        It looks no further back than the random sites and the values `known`.
        """
        own = [value for value in outputs if value in self.computed]
        ops = slice_between([*known, *self.random], own).ops
        made = {value for op in ops for value in op.outputs}
        used = dict.fromkeys([*(value for op in ops for value in reads(op)), *outputs])
        return Block([value for value in used if value not in made and value.constant is None], ops, outputs)

    def run(self, known: Mapping[Value, Any], outputs: Sequence[Value]) -> list[Any]:
        """`outputs` at one step. It can be traced."""
        block = self.cut(known, outputs)
        return evaluate(block, [known[value] for value in block.inputs])

    def needs(self, outputs: Iterable[Value]) -> list[Value]:
        """What a step reads in order to give `outputs`, at this step and at later ones."""
        outputs = list(outputs)
        found: list[Value] = []
        while True:
            carried = [self.successors[value] for value in found if value in self.successors]
            inputs = list(self.cut((), outputs + carried).inputs)
            if len(inputs) == len(found):
                return inputs
            found = inputs

    def is_outer(self, value: Value) -> bool:
        return not (value in self.computed or value in self.columns or value in self.successors)
