"""A program's sites, described for results."""

from collections.abc import Mapping

from ppl.distributions.constraints import Constraint
from ppl.handlers.site import Frame, Site
from ppl.handlers.values import finite_range
from ppl.program import Node, Program
from ppl.results import Axis, Variable

_MOST_LISTED = 1024  # values of a finite site that its marginal lists even when they were never drawn


def describe(node: Node) -> Variable:
    return Variable(
        node.name,
        axes(node.shape, node.axes),
        listed_values(node.site, node.law.fixed if node.is_random else None),
        node.site.states,
        observed=node.site.is_set or (node.is_random and not node.is_latent and not node.sums_gaps),
        is_helper=node.site.stands_for is not None,
        is_integer=node.is_discrete or node.value.dtype.kind in "biu",
    )


def listed_values(site: Site, support: Constraint | None) -> tuple[int, ...] | None:
    if site.states is not None:
        return tuple(range(len(site.states)))
    span = finite_range(support)
    return tuple(span) if span is not None and len(span) <= _MOST_LISTED else None


def describe_all(program: Program) -> dict[str, Variable]:
    return {name: describe(node) for name, node in program.nodes.items() if node.site.kind != "factor"}


def axes(shape: tuple[int, ...], frames: Mapping[int, Frame]) -> tuple[Axis, ...]:
    def axis(size: int, frame: Frame | None) -> Axis:
        if frame is None:
            return Axis(size)
        if frame.subsample is None:
            return Axis(size, frame.name, frame.labels, is_time=frame.dim is None)
        labels = frame.labels or range(frame.size)
        return Axis(size, frame.name, tuple(labels[position] for position in frame.subsample))

    return tuple(axis(size, frames.get(position)) for position, size in enumerate(shape))
