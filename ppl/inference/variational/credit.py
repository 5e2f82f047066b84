"""Which terms of the ELBO each element of a guide's site can move.

A score-function gradient needs only those. The others have no effect on its mean, and add to its noise.
And if no term joins two rows of a plate, each row can be weighed apart.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.inference.rewrites.marginal import Marginal
from ppl.program import Node, Program
from ppl.program.elements import NONE, element_reads


class Credit(NamedTuple):
    """For each term that the site reaches, the elements that each entry reads, or None for all of them."""

    shape: tuple[int, ...]
    in_guide: Mapping[str, np.ndarray | None]
    in_model: Mapping[str, np.ndarray | None]

    def totals(self, guide_terms: Mapping[str, Any], model_terms: Mapping[str, Any]) -> Any:
        """For each of the site's own terms, the sum of the terms that it can move."""
        size = int(np.prod(self.shape))
        total = jnp.zeros(size)
        for reach, terms in ((self.in_guide, guide_terms), (self.in_model, model_terms)):
            for name in (name for name in reach if name in terms):
                slots, term = reach[name], terms[name]
                if slots is None:
                    total += term.sum()
                elif np.array_equal(slots.ravel(), np.arange(size)) and term.size == size:
                    total += term.ravel()
                else:
                    places = np.where(slots == NONE, size, slots)
                    total = total.at[places].add(term[..., None], mode="drop")
        return total.reshape(self.shape)


def find_credit(site: Node, guide: Program, marginal: Marginal, guided: Collection[str]) -> Credit:
    """`guided` names the model's sites that take their values from the guide."""
    assert site.log_prob is not None
    shape = site.log_prob.shape
    numbers: dict[str, np.ndarray] = {}  # for each element of a site, the one element of `site` behind it
    mixed: set[str] = set()  # sites that read it in any other way

    def reach(program: Program, node: Node, known: Collection[str]) -> np.ndarray | None:
        inputs = program.inputs_of(node)
        if not mixed.intersection(known).isdisjoint(inputs):
            return None
        return _slots(program, node, {name: own for name, own in numbers.items() if name in known})

    in_guide: dict[str, np.ndarray | None] = {}
    below = guide.descendants([site.name])
    for node in (node for name, node in guide.nodes.items() if name in below):
        if node is site:
            slots = np.arange(int(np.prod(shape))).reshape(*shape, 1) if shape else None
        else:
            slots = reach(guide, node, below)
        # In a scan, a later step may read this one through any site of the scan.
        in_guide[node.name] = slots = None if node.site.time_shape else slots
        if slots is None or slots.shape[-1] > 1:
            mixed.update([node.name] if node.is_random or node.name in guided else [])
        else:
            events = np.expand_dims(slots[..., 0], tuple(range(-node.law.event_dim, 0)))
            numbers[node.name] = np.broadcast_to(events, node.shape).copy()
    if any(guide.nodes[name].site.time_shape for name in below):  # where sites need not follow their parents
        in_guide, mixed = dict.fromkeys(in_guide), below

    model, moved = marginal.program, below.intersection(guided)

    def is_reached(name: str) -> bool:
        return not moved.isdisjoint(model.inputs_of(model.nodes[name]))

    in_model = {name: reach(model, model.nodes[name], moved) for name in marginal.terms if is_reached(name)}
    in_model |= {each.removed[0]: None for each in marginal.removals if any(map(is_reached, each.absorbed))}
    return Credit(shape, in_guide, in_model)


class Independence(NamedTuple):
    """A plate that holds all the guide's draws, each on one of its `axes`, and whose rows no term joins."""

    plate: str
    axes: Mapping[str, int]
    credit: Credit


def find_independence(guide: Program, marginal: Marginal, drawn: Sequence[str]) -> Independence | None:
    model = marginal.program
    if not drawn or marginal.removals:
        return None
    places = [
        {frame.name: axis for axis, frame in model.nodes[name].axes.items() if frame.dim} for name in drawn
    ]
    for plate in (plate for plate in places[0] if all(plate in own for own in places)):
        axes = {name: own[plate] for name, own in zip(drawn, places, strict=True)}
        numbers = {name: np.indices(model.nodes[name].shape)[axis] for name, axis in axes.items()}
        in_guide, in_model = (
            {
                name: _slots(program, program.nodes[name], numbers)
                for name in names
                if not numbers.keys().isdisjoint(program.inputs_of(program.nodes[name]))
                if program.nodes[name].log_prob is not None
            }
            for program, names in ((guide, drawn), (model, marginal.terms))
        )
        if all(each is not None and each.shape[-1] == 1 for each in (*in_guide.values(), *in_model.values())):
            size = model.nodes[drawn[0]].shape[axes[drawn[0]]]
            return Independence(plate, axes, Credit((size,), in_guide, in_model))
    return None


def _slots(program: Program, node: Node, numbers: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """The `numbers` that each of the node's terms reads, unless it reads some site as a whole."""
    if node.log_prob is None:
        return None
    inputs = program.inputs_of(node)
    own = {name: numbers[name] for name in inputs if name in numbers}
    ((whole, slots),) = element_reads(program.block(inputs, [node.log_prob]), inputs, own)
    return None if whole or slots is None else np.broadcast_to(slots, (*node.log_prob.shape, slots.shape[-1]))
