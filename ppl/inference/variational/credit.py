"""Which terms of the ELBO each element of a guide's site can move.

A score-function gradient needs only those. The others have no effect on its mean, and add to its noise.
"""

from collections.abc import Collection, Mapping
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
        if node.log_prob is None or not mixed.intersection(known).isdisjoint(inputs):
            return None
        own = {name: numbers[name] for name in inputs if name in numbers and name in known}
        ((whole, slots),) = element_reads(program.block(inputs, [node.log_prob]), inputs, own)
        if whole or slots is None:
            return None
        return np.broadcast_to(slots, (*node.log_prob.shape, slots.shape[-1]))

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
