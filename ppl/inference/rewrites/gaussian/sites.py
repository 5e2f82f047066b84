"""Gaussian sites as a location plus noise, and the proof that a set of them is linear-Gaussian."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ppl.distributions import Normal
from ppl.distributions.arrays import diagonal
from ppl.distributions.linalg import whiten
from ppl.inference.rewrites.gaussian.algebra import linearised
from ppl.inference.rewrites.gaussian.kinds import (
    Unsuited,
    family,
    is_flat,
    is_gaussian,
    is_vector,
    location_and_spread,
    unlike_gaussian,
)
from ppl.program import Node, Program
from ppl.program.affine import Degree, Degrees
from ppl.program.evaluation import lifted
from ppl.program.ir import Value
from ppl.program.slicing import used_by

Values = Mapping[str, Any]


def formula(node: Node) -> Sequence[Value]:
    """The values that a site is made from."""
    return node.parameters if node.is_random else [node.value]


def place(node: Node, parts: Sequence[Any], noise: Array) -> Array:
    """The site's value at one step, from the `parts` of its `formula` and standard normal noise."""
    if not node.is_random:
        return jnp.asarray(parts[0], float)
    law = family(node, parts)
    if isinstance(law, Normal):
        return law.loc + jnp.where(law.scale > 0, law.scale, jnp.nan) * noise
    return law.loc + (law.scale_tril * noise[..., None, :]).sum(-1)


def standardise(node: Node, parts: Sequence[Any], value: Array) -> tuple[Array, Array]:
    """The noise that `place` takes to `value`, and for each element the log of its scale."""
    law = family(node, parts)
    if isinstance(law, Normal):
        return (value - law.loc) / law.scale, jnp.broadcast_to(jnp.log(law.scale * 1.0), value.shape)
    lower = jnp.asarray(law.scale_tril, float)
    return whiten(lower, value - law.loc), jnp.broadcast_to(jnp.log(diagonal(lower)), value.shape)


def at_all_steps(function: Callable[..., Any], node: Node, parts: Sequence[Any], array: Array) -> Any:
    """`place` or `standardise` for a whole site, which may have time axes."""

    def mapped(parts: list[Any], array: Array) -> Any:
        return function(node, parts, array)

    for axes in node.site.varying if node.is_random else ():
        mapped = jax.vmap(mapped, (list(axes), 0))
    return mapped(list(parts), array)


def observation(node: Node, values: Values) -> Any:
    """What is known of a site, with NaN in its gaps."""
    if node.name in values:
        return values[node.name]
    assert node.observation is not None
    return lifted(node.observation.astype(node.value.dtype))


def own_moments(node: Node, parts: Sequence[Any]) -> tuple[Array, Array]:
    """The mean and variance of a whole site given all that it reads. What was seen has no variance."""
    size = node.shape[-1] if is_vector(node) else 1
    mean, root = linearised(
        lambda noise: at_all_steps(place, node, parts, noise * jnp.ones(node.shape)), size
    )
    variance = jnp.square(root).sum(-1).reshape(node.shape)
    variance = variance if node.missing is None else variance * node.missing
    return filled(node, mean.reshape(node.shape)), variance


def filled(node: Node, value: Array) -> Array:
    """What was seen of a site, with `value` in its gaps."""
    return value if node.missing is None else jnp.where(node.missing, value, lifted(node.known_value))


class Linearity:
    """How the formulas of the sites `names` depend on the sites `latent`."""

    def __init__(self, program: Program, latent: Collection[str], names: Collection[str]) -> None:
        self.program, self.latent = program, frozenset(latent)
        self.nodes = program.among(names)
        random = [name for name, node in program.nodes.items() if node.is_random]
        self._block = program.block(random, [value for node in self.nodes for value in _reading(node)])
        self.degree = Degrees(self._block, [program.nodes[name].value for name in latent])

    def reads_latent(self, node: Node) -> bool:
        return node.name in self.latent or bool(self.degree(*_reading(node)))

    def read(self) -> set[str]:
        """The latent sites that some formula reads, be it their own at an earlier step."""
        used = used_by(self._block)
        return {name for name in self.latent if self.program.nodes[name].value in used}

    def fault(self, node: Node, *, linear: bool = True) -> str | None:
        """Why a site is not linear-Gaussian in the latent ones, or with `linear` false, not Gaussian."""
        place, kind = node.site.place, node.site.kind
        if not self.reads_latent(node) or is_flat(node):
            return None
        if kind == "deterministic":
            return f"{place} is not affine" if linear and self.degree(node.value) > Degree.AFFINE else None
        if not is_gaussian(node):
            return unlike_gaussian(node)
        location, spread = location_and_spread(node)
        if linear and self.degree(spread):
            return f"the spread of {place} depends on a continuous site"
        if linear and self.degree(location) > Degree.AFFINE:
            return f"the mean of {place} is not affine in the continuous sites"
        return None

    def terms(self, *, linear: bool = True) -> list[Node]:
        """The sites whose terms hold a latent one. Raises `Unsuited` if one has a `fault`."""
        terms = [node for node in self.nodes if node.log_prob is not None and self.reads_latent(node)]
        for node in terms:
            if fault := self.fault(node, linear=linear):
                raise Unsuited(fault)
        return terms


def _reading(node: Node) -> Sequence[Value]:
    return formula(node) if node.log_prob is None or is_gaussian(node) else [node.log_prob]
