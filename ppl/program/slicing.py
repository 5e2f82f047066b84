"""Cutting out the operations that some values need."""

import heapq
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ppl.program.ir import CUSTOM_DERIVATIVES, Block, Op, Value


def slice_between(inputs: Sequence[Value], outputs: Sequence[Value]) -> Block:
    """The block that computes `outputs` from `inputs` and constants, in time linear in its own size."""
    scope = next((value.op.scope for value in outputs if value.op is not None), None)
    return Block(inputs, _needed(outputs, set(inputs), scope)[0], outputs)


def reads(op: Op) -> list[Value]:
    """The operation's inputs, and the outer values that its bodies use."""
    found = list(op.inputs)
    if op.name not in CUSTOM_DERIVATIVES:
        for body in op.bodies:
            local = {*body.inputs, *(value for inner in body.ops for value in inner.outputs)}
            used = [*(value for inner in body.ops for value in reads(inner)), *body.outputs]
            found += [value for value in used if value not in local]
    return found


def downstream(block: Block, values: Iterable[Value]) -> set[Value]:
    """The values, and all that the block computes from them."""
    found = set(values)
    for op in block.ops:
        if not found.isdisjoint(reads(op)):
            found.update(op.outputs)
    return found


def used_by(block: Block) -> set[Value]:
    """The values that the block reads or gives. An input that is not among them plays no part."""
    return {*block.outputs, *(value for op in block.ops for value in reads(op))}


def _needed(outputs: Sequence[Value], cuts: Collection[Value], scope: object) -> tuple[list[Op], set[Value]]:
    """The operations of one scope that `outputs` need, and every value that they touch."""
    live: set[Value] = set()
    waiting: list[tuple[int, Op]] = []
    queued: set[int] = set()

    def need(values: Sequence[Value]) -> None:
        live.update(values)
        for op in (value.op for value in values if value not in cuts):
            if op is not None and op.scope == scope and op.serial not in queued:
                queued.add(op.serial)
                heapq.heappush(waiting, (-op.serial, op))

    need(outputs)
    ops = []
    while waiting:  # latest first, so that all the uses of an operation are known when it is reached
        op = heapq.heappop(waiting)[1]
        ops.append(_pruned_scan(op, live) if op.name == "scan" else op)
        need(reads(ops[-1]))
    return ops[::-1], live


def _pruned_scan(op: Op, live: set[Value]) -> Op:
    (body,) = op.bodies
    scope = body.ops[0].scope if body.ops else None
    kept = {position for position, value in enumerate(op.outputs) if value in live}
    while True:
        ops, used = _needed([body.outputs[position] for position in kept], (), scope)
        carried = {position for position in range(op.carries) if body.inputs[position] in used}
        if carried <= kept:
            break
        kept |= carried
    outs = sorted(kept)
    ins = [i for i, value in enumerate(body.inputs) if (i in kept if i < op.carries else value in used)]
    return replace(
        op,
        inputs=[op.inputs[i] for i in ins],
        outputs=[op.outputs[i] for i in outs],
        bodies=[Block([body.inputs[i] for i in ins], ops, [body.outputs[i] for i in outs])],
        carries=sum(position < op.carries for position in outs),
    )
