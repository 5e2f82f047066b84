"""Running a model once, with its data concrete and the value of each site abstract."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import set_current_trace, take_current_trace

from ppl.distributions.arrays import is_concrete
from ppl.handlers import Handler, Site, trace
from ppl.handlers.site import Frame, is_traced, map_steps
from ppl.handlers.stack import Forward, isolated
from ppl.program.flow import mark
from ppl.program.ir import Block, convert
from ppl.program.program import Node, Support


class Trace(NamedTuple):
    """One run as JAX gives it."""

    jaxpr: Any
    layout: Any  # of its outputs
    sites: dict[str, Site]
    axes: dict[str, dict[int, Frame]]  # of each site but the params
    supports: dict[str, Support]


class Recording(NamedTuple):
    block: Block
    sites: dict[str, Site]
    nodes: dict[str, Node]  # with no parents or observations yet
    positions: dict[str, int]
    observations: dict[str, list[Any]]  # the `Value` of each observation, and of its mask if it has one


class Placeholders(Handler):
    """Gives each site a marked, abstract value. Those for which `stays_concrete` holds get a real one."""

    def __init__(self, stays_concrete: Callable[[Site], bool] = lambda site: False) -> None:
        self.stays_concrete = stays_concrete
        self.sources: dict[str, Any] = {}
        self.supports: dict[str, Support] = {}
        self.visited: list[Site] = []

    def start(self, anchor: Any) -> None:
        self.anchor = anchor
        with take_current_trace() as current:
            self.outer_trace = current

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind not in ("sample", "deterministic"):
            return forward(site)
        self.visited.append(site)
        if site.kind == "sample":
            self.supports[site.name] = support = _support(site)
            # The gaps of a discrete sequence are NaN, which integers cannot hold.
            is_float = support.takes_gaps and site.observed and site.observation.dtype.kind == "f"
            dtype = jax.dtypes.canonicalize_dtype(float) if is_float else site.dtype
            # Made outside any scan, so that the values of all the steps are one input of the program.
            with set_current_trace(self.outer_trace):
                whole = jnp.broadcast_to(self.anchor.astype(dtype), site.time_shape + site.shape)
                self.sources[site.name] = whole = mark(whole, site.name)
        if self.stays_concrete(site):
            value = np.zeros(site.shape, site.dtype) if site.value is None else site.value
        elif site.kind == "sample":
            value = mark(site.this_step(whole), site.name) if site.steps else whole
            value = value.astype(site.dtype)
        else:
            value = mark(self._abstract(site.value), site.name)
        return forward(replace(site, value=value))

    def _abstract(self, value: Any) -> Any:
        """Arithmetic on constants may be running eagerly, which would lose the mark."""
        return value if is_traced(value) else jnp.where(self.anchor, value, value)


class AsFactors(Handler):
    """Treats the named observations, whose values are computed from other sites, as plain terms."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names

    def process(self, site: Site, forward: Forward) -> Site:
        if site.name not in self.names:
            return forward(site)
        terms = site.law.log_prob(site.observation)
        forward(replace(site, kind="factor", distribution=None, observation=None, value=terms))
        return replace(site, value=site.observation)


class OpenGaps(Handler):
    """Makes the gaps of the named sequences latent, as other sites' are, since something reads them."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names

    def process(self, site: Site, forward: Forward) -> Site:
        return forward(replace(site, value=None) if site.name in self.names and site.observed else site)


def record(model: Callable[[], Any], placeholders: Placeholders) -> Recording:
    return converted(trace_model(model, placeholders))


def trace_model(model: Callable[[], Any], placeholders: Placeholders) -> Trace:
    sites: dict[str, Site] = {}
    axes: dict[str, Any] = {}

    def run(anchor: Any) -> list[dict[str, Any]]:
        placeholders.start(anchor)
        with isolated(), placeholders, trace() as traced:
            model()
        sites.update(traced)
        outputs = []
        for site in sites.values():
            if site.kind != "param":
                value = placeholders.sources.get(site.name, site.value)
                axes[site.name] = site.frames_by_axis(np.shape(value))
                outputs.append(_arrays(replace(site, value=value), placeholders.supports.get(site.name)))
        return outputs

    jaxpr, shapes = jax.make_jaxpr(run, return_shape=True)(False)
    return Trace(jaxpr, jax.tree.structure(shapes), sites, axes, placeholders.supports)


def converted(traced: Trace) -> Recording:
    jaxpr, layout, sites, axes, supports = traced
    block = convert(jaxpr, lift=True)
    block.inputs[0].constant, block.inputs[0].baked = np.zeros((), bool), True
    nodes, observations = {}, {}
    for name, found in zip(axes, layout.unflatten(block.outputs), strict=True):
        site = sites[name]
        nodes[name] = Node(
            bare(site),
            axes[name],
            found["value"],
            found["log_prob"],
            supports.get(name),
            tuple(found["parameters"]),
            jax.tree.structure(site.distribution),
            tuple(found["bounds"]),
            is_weighted=is_weighted(site),
        )
        if site.observed:
            observations[name] = [value for value in found["seen"] if value is not None]
    return Recording(block, sites, nodes, {name: i for i, name in enumerate(nodes)}, observations)


def bare(site: Site) -> Site:
    """The site without its arrays."""
    return replace(site, distribution=None, value=None, observation=None, scale=None, mask=None, init=None)


def is_weighted(site: Site) -> bool:
    return site.scale is not None or site.mask is not None


def _support(site: Site) -> Support:
    law, support, family = site.law, site.law.support, site.family
    needs_coordinates = site.value is None and not support.is_discrete and law.has_density
    is_sequence = getattr(family, "marginalises_missing", False)
    is_opened = site.observed and site.value is None
    return Support(
        family=type(family).__name__,
        is_discrete=support.is_discrete,
        is_finite=support.is_finite,
        is_proper=law.is_proper,
        has_density=law.has_density,
        is_sequence=is_sequence,
        takes_gaps=is_sequence and not is_opened,
        event_dim=site.event_dim,
        free_shape=support.bijection().inverse_shape(site.shape) if needs_coordinates else site.shape,
        fixed=support if is_concrete(support) else None,
    )


def _arrays(site: Site, support: Support | None) -> dict[str, Any]:
    bounds = ()
    if support is not None and support.is_finite and support.fixed is None:
        bounds = map_steps(_bounds, site.law, site.varying, site.value)
    return {
        "value": site.value,
        "log_prob": None if site.kind == "deterministic" else site.log_prob(),
        "parameters": jax.tree.leaves(site.distribution),
        "bounds": bounds,
        "seen": (site.observation, site.mask if site.observed else None),
    }


def _bounds(distribution: Any, value: Any) -> tuple[Any, ...]:
    return tuple(jnp.broadcast_to(end, value.shape) for end in distribution.support.bounds)


def is_known(site: Site) -> bool:
    return site.value is not None and not is_traced(site.value)
