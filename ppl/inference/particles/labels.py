"""Tracing a model under a handler that draws each site and labels what a filter needs.

Its scan is then cut open at those labels, so that masks, gaps, interventions and guides need no code of
their own.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from ppl.core.errors import ModelError
from ppl.core.names import require_known
from ppl.handlers import Handler, Site
from ppl.handlers.site import is_traced
from ppl.handlers.stack import Forward
from ppl.inference.particles import noise
from ppl.inference.particles.structure import Roles
from ppl.program import Program
from ppl.program.ir import Op, Value
from ppl.program.loops import Loop

Arrays = dict[str, Any]


class Draw(NamedTuple):
    """What decides one particle's sites: its noise, unless it is `pinned` to the values `reference`."""

    stream: noise.Stream
    index: Any  # type: ignore[assignment]
    pinned: Any
    reference: Arrays


class Step(NamedTuple):
    carries: list[Any]
    values: Arrays
    log_weights: Arrays  # by site
    log_density: Any


class Labelled(Handler):
    """Draws the sites `drawn`, gives others their `fixed` values, and labels all that happens in the scan."""

    def __init__(self, role: str, draw: Draw, fixed: Arrays, roles: Roles, program: Program) -> None:
        self.role, self.draw, self.fixed, self.program = role, draw, fixed, program
        self.inside = {node.name for node in roles.steps}
        self.values: Arrays = {}
        # The same for a model and its guide, since either may draw any site.
        drawn = [node for node in roles.steps if node.is_latent and node.observation is None]
        sizes = {node.name: math.prod(node.shape[1:]) for node in drawn}
        sizes |= {node.name: node.value.size for node in roles.initial if not node.site.time_shape}
        self.dimensions = noise.allot(sizes)

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind in ("subsample", "param"):
            return forward(site) if site.kind == "param" else site
        seen = site.filled(0) if site.observed and site.value is None else site
        if site.value is None:
            value = site.this_step(self.fixed[site.name]) if site.name in self.fixed else self._drawn(site)
            site = site.filled(value)
        if site.name not in self.inside:
            self.values[site.name] = site.value
            return forward(site)
        site = replace(site, value=self._label("value", site, site.value))
        if site.kind != "deterministic":
            weight = site.log_prob().sum() if site.kind == "factor" else _log_weight(site, seen)
            self._label("weight", site, weight)
            self._label(
                "density", site, site.log_prob().sum() if site.name in self.draw.reference else weight
            )
        return forward(site)

    def _drawn(self, site: Site) -> Any:
        if site.name not in self.inside and site.name not in self.draw.reference:
            return jnp.zeros(site.shape, site.dtype)  # nothing in the scan reads it
        stream = noise.for_purpose(self.draw.stream, list(self.program.nodes).index(site.name))
        is_inside = site.name in self.inside
        for step in site.steps[is_inside:]:
            stream = noise.branch(stream, step)
        value = noise.draw(site, stream, self.draw.index, self.dimensions.get(site.name))
        if (reference := self.draw.reference.get(site.name)) is None:
            return value
        return jnp.where(self.draw.pinned, reference if is_inside else site.this_step(reference), value)

    def _label(self, what: str, site: Site, value: Any) -> Any:
        if not is_traced(value):  # arithmetic on constants may be running eagerly, which would lose the label
            value = jnp.where(self.draw.pinned, value, value)
        return checkpoint_name(value, f"{self.role} {what} {site.name}")


def _log_weight(site: Site, seen: Site) -> Any:
    """The site's density over that of the draw. It is NaN if the draw had an invalid parameter."""
    if site.observed and seen.value is seen.observation:
        return site.log_prob().sum()
    if site.observed:
        gaps = jnp.isnan(site.observation).any(tuple(range(-site.event_dim, 0)))
        return jnp.where(gaps, 0, seen.log_prob()).sum()
    plain = site.law.log_prob(site.value).sum()
    if site.scale is None and site.mask is None:
        return jnp.where(jnp.isnan(plain), plain, 0)
    return site.log_prob().sum() - plain


class Proposing(Labelled):
    """For a guide, whose sites must be the model's."""

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind == "deterministic":
            return forward(site)
        if site.kind in ("sample", "factor"):
            latent = [name for name, node in self.program.nodes.items() if node.is_latent]
            require_known([site.name], [*latent, *self.fixed], "latent site")
            shape = self.program.nodes[site.name].shape
            if site.observed or site.kind == "factor" or site.time_shape + site.shape != shape:
                raise ModelError(f"The guide must `sample` {site.place} with the model's shape, {shape}.")
        return super().process(site, forward)


class Opened:
    """The scan that holds the labels of one role."""

    def __init__(self, op: Op, role: str) -> None:
        self.loop = loop = Loop(op, {})
        self.labels: dict[str, dict[str, Value]] = {"value": {}, "weight": {}, "density": {}}
        for (what, name), value in labels_in(op, role).items():
            self.labels[what][name] = value
        self.reads = loop.needs(value for each in self.labels.values() for value in each.values())
        self.carries = [value for value in loop.carries if value in self.reads]
        self.rows = [value for value in loop.columns if value in self.reads]

    def run(self, known: Mapping[Value, Any]) -> Step:
        outputs = Step([self.loop.successors[value] for value in self.carries], *self.labels.values())
        leaves, layout = jax.tree.flatten(outputs)
        return jax.tree.unflatten(layout, self.loop.run(known, leaves))


def labels_in(op: Op, role: str) -> dict[tuple[str, str], Value]:
    named = (inner for inner in (op.bodies[0].ops if op.name == "scan" else ()) if inner.name == "name")
    words = ((inner.params["name"].split(" ", 2), inner.outputs[0]) for inner in named)
    return {(label[1], label[2]): value for label, value in words if label[0] == role}
