"""A program's sites, described for results."""

from collections.abc import Mapping

import numpy as np

from ppl.handlers.site import Frame
from ppl.program import Node, Program
from ppl.results import Axis, Variable

_MOST_LISTED = 1024  # values of a finite site that its marginal lists even when they were never drawn


def describe(node: Node) -> Variable:
    states, values = node.site.states, None
    if states is not None:
        values = tuple(range(len(states)))
    elif node.is_finite and (span := fixed_range(node)) is not None and len(span) <= _MOST_LISTED:
        values = tuple(span)
    is_set = node.site.intervened and not (node.is_random or node.site.follows_nature)
    return Variable(
        node.name,
        axes(node.shape, node.axes),
        values,
        states,
        observed=is_set or (node.is_random and not node.is_latent),
        is_integer=node.value.dtype.kind in "biu",
    )


def describe_all(program: Program) -> dict[str, Variable]:
    return {name: describe(node) for name, node in program.nodes.items() if node.site.kind != "factor"}


def fixed_range(node: Node) -> range | None:
    """The values of a finite site, unless they depend on something traced."""
    if node.law.fixed is None or node.law.fixed.bounds is None:
        return None
    low, high = node.law.fixed.bounds
    return range(int(np.min(low)), int(np.max(high)) + 1) if np.size(low) and np.size(high) else range(1)


def axes(shape: tuple[int, ...], frames: Mapping[int, Frame]) -> tuple[Axis, ...]:
    def axis(size: int, frame: Frame | None) -> Axis:
        if frame is None:
            return Axis(size)
        if frame.subsample is None:
            return Axis(size, frame.name, frame.labels)
        labels = frame.labels or range(frame.size)
        return Axis(size, frame.name, tuple(labels[position] for position in frame.subsample))

    return tuple(axis(size, frames.get(position)) for position, size in enumerate(shape))
