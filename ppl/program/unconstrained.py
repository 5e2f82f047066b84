"""The continuous sites and counts of a program as one vector of unconstrained reals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.constraints import Constraint
from ppl.handlers import Handler, Site, trace
from ppl.handlers.stack import Forward, isolated
from ppl.program.compilation import run_batched
from ppl.program.evaluation import Staged, stage
from ppl.program.memory import detach
from ppl.program.program import Node, Program
from ppl.program.slicing import slice_between

_JACOBIAN = " (jacobian)"
_LARGEST_COUNT = 2.0**53
_MOST_COPIED = 2**20


class Unconstrained:
    """`constrain(x)` gives `({name: value}, log |Jacobian|)`, and can be traced."""

    def __init__(self, program: Program, nodes: Sequence[Node]) -> None:
        self.program, self.nodes = program, nodes
        ends = np.cumsum([0, *map(_coordinate_count, nodes)]).tolist()
        self.slices = {node.name: slice(*pair) for node, *pair in zip(nodes, ends, ends[1:], strict=False)}
        self.dimension: int = ends[-1]
        self.constrain = program.memory.recall(("constrain", *nodes), self._staged)

    def _staged(self) -> Staged:
        staged = stage(self._constrain, np.zeros(self.dimension), lift=True)
        if self.program.memory.is_kept:  # the model may have been run again, on the user's own arrays
            detach(staged.block)
        return staged

    def _constrain(self, x: Any) -> tuple[dict[str, Any], Any]:
        free = {node.name: _free_array(node, x[self.slices[node.name]]) for node in self.nodes}
        values, jacobians = {}, {}
        for node in self.nodes:
            if node.law.fixed is not None:
                value, jacobians[node.name] = _mapped(node.law.fixed, free.pop(node.name))
                values[node.name] = _merged(node, value)
        if (
            free
        ):  # supports that depend on other sites, which only a run of the model can follow through scans
            with isolated(), trace() as sites, _Constrain(values, free):
                self.program.model()
            for name in free:
                values[name], jacobians[name] = sites[name].value, sites[name + _JACOBIAN].value
        total: Any = 0.0
        for node in self.nodes:
            jacobian = jacobians[node.name]
            total += jnp.sum(jacobian if node.missing is None else jnp.where(node.gaps, jacobian, 0))
        return values, total

    def sites(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """The sites' values for each row of `positions`. A large site with no constraint gets a view."""
        block, count = self.constrain.block, len(positions)
        outputs, _ = self.constrain.layout.unflatten(block.outputs)
        values = {
            node.name: np.asarray(positions[:, self.slices[node.name]], node.value.dtype).reshape(
                count, *node.shape
            )
            for node in self.nodes
            if node.law.fixed is constraints.real
            and node.missing is None
            and node.value.size * count > _MOST_COPIED
        }
        if others := [name for name in outputs if name not in values]:
            wanted = [outputs[name] for name in others]
            needed = self.program.memory.block(
                ("sites", *wanted), lambda: slice_between(block.inputs, wanted)
            )
            values.update(zip(others, run_batched(needed, [positions], count), strict=True))
        return {name: values[name] for name in outputs}

    def inverse(self, name: str, value: Any) -> np.ndarray:
        """The coordinates of a site's value."""
        node = self.program.nodes[name]
        if node.law.fixed is None or node.missing is not None:
            raise ModelError(
                f"The site {node.site.place} can take no starting value: its support is not fixed."
            )
        if node.is_discrete:
            return np.ravel(count_coordinates(node.law.fixed, value + 0.5))
        return np.ravel(node.law.fixed.bijection().inverse(value))


def _coordinate_count(node: Node) -> int:
    if node.missing is None:
        return math.prod(node.site.time_shape + node.law.free_shape)
    support = node.law.fixed
    if node.law.event_dim and (support is None or support.bounds is None):
        raise ModelError(
            f"The site {node.site.place} has missing entries inside a constrained vector, which cannot be "
            "imputed one by one. Drop those rows, or give them a site of their own."
        )
    return int(node.missing.sum())


def _free_array(node: Node, coordinates: Any) -> Any:
    if node.missing is None:
        return coordinates.reshape(node.site.time_shape + node.law.free_shape)
    positions = np.maximum(np.cumsum(node.missing) - 1, 0).reshape(node.shape)
    return jnp.where(node.missing, coordinates[positions], 0.0)


def _mapped(support: Constraint, free: Any) -> tuple[Any, Any]:
    if support.is_discrete:
        return _counted(support, free)
    bijection = support.bijection()
    return bijection.forward(free), bijection.log_det_jacobian(free)


def _counted(support: Constraint, free: Any) -> tuple[Any, Any]:
    """The probability of an integer k is spread over [k, k + 1), on a log scale if there is a least one."""
    low = support.bounds[0] if support.bounds else 0
    has_least = jnp.isfinite(low)
    real = jnp.where(has_least, low + jnp.exp(free), free)
    log_jacobian = jnp.where(jnp.abs(real) < _LARGEST_COUNT, jnp.where(has_least, free, 0), -jnp.inf)
    return jnp.floor(real).astype(int), log_jacobian.sum(tuple(range(-support.event_dim, 0)))


def count_coordinates(support: Constraint, real: Any) -> Any:
    """The inverse of `_counted`, for a number that lies in its integer's interval."""
    low = support.bounds[0] if support.bounds else 0
    return jnp.where(jnp.isfinite(low), jnp.log(real - low), real)


def _merged(node: Node, value: Any) -> Any:
    return value if node.missing is None else jnp.where(node.missing, value, node.known_value)


class _Constrain(Handler):
    def __init__(self, values: Mapping[str, Any], free: Mapping[str, Any]) -> None:
        self.values, self.free = values, free

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind != "sample" or site.value is not None:
            return forward(site)
        if site.name in self.free:
            value, jacobian = _mapped(site.law.support, site.this_step(self.free[site.name]))
            forward(
                Site(site.name + _JACOBIAN, "factor", value=jacobian, frames=site.frames, steps=site.steps)
            )
            return forward(site.filled(value))
        value = site.this_step(self.values[site.name]) if site.name in self.values else 0
        return forward(site.filled(jnp.broadcast_to(jnp.asarray(value, site.dtype), site.shape)))
