"""The filtered moments of a chain's sites, from the start or from where the filter stopped."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.inference import streaming
from ppl.inference.gaussian.plan import compiled
from ppl.inference.gaussian.recursion import Approximate, Progress, extended, run_filter
from ppl.inference.rewrites.gaussian import passes
from ppl.inference.rewrites.gaussian.algebra import covariance
from ppl.inference.rewrites.gaussian.chain import Chain
from ppl.inference.rewrites.gaussian.steps import Known, Linear, Steps
from ppl.program import Node
from ppl.program.indexing import find_indices
from ppl.sequences.gaussian import Gaussian


class Filtered(NamedTuple):
    """A site's moments at each step, given the evidence up to it. `cov` is for a vector.

    Until the evidence has settled a Flat start, the mean is NaN and the spread infinite.
    """

    mean: Any
    sd: Any
    cov: Any


class Filter:
    def __init__(self, chain: Chain) -> None:
        self.chain, layout, loop = chain, chain.layout, chain.loop
        self.nodes = [
            node
            for node in chain.reported
            if layout.is_inner(node) and (node.missing is None or node in chain.latent)
        ]
        self._compiled: dict[int, Callable[..., Any]] = {}
        inner = filter(layout.is_inner, (*chain.terms, *self.nodes))
        carried = [loop.successors[value] for value in (*layout.carries, *layout.counters)]
        step = loop.cut((), [*carried, *(value for node in inner for value in layout.formula(node))])
        self._indices = [index for index in find_indices(step) if index.value.constant is None]
        nodes = [node for node in layout.program.nodes.values() if node.site.time_shape]
        visible = {*loop.computed, *step.inputs}
        self.can_resume = all(node in chain.terms for node in nodes if node.is_evidence) and all(
            index.value in visible and not chain.linearity.degree(index.value) for index in self._indices
        )

    def whole(self, series: passes.Series) -> tuple[dict[str, Filtered], Gaussian, list[Any]]:
        steps = Steps(self.chain.layout, {})
        mean, cov, flat = (part.swapaxes(0, 1)[1:] for part in passes.filtered(series))
        moments = {}
        for node in self.nodes:
            view = steps.over_time(partial(self.chain.view, steps, node))
            moments[node.name] = self._moments(node, view, mean, cov, flat)
        return moments, jax.vmap(Gaussian.from_cov)(mean[-1], cov[-1]), steps.counted(steps.rows())[0]

    def _moments(
        self, node: Node, view: Linear, mean: Array, cov: Array, flat: Array | None = None
    ) -> Filtered:
        centre, variance, cov = self.chain.read_off(node, view, mean, cov)
        if flat is not None and flat.size:
            bare = view._replace(cov=jnp.zeros_like(view.cov))
            spread = covariance(flat)
            gross = self.chain.read_off(node, bare._replace(slope=abs(view.slope)), mean, abs(spread))[1]
            is_flat = self.chain.read_off(node, bare, mean, spread)[1] > 1e-10 * gross
            centre, variance = jnp.where(is_flat, jnp.nan, centre), jnp.where(is_flat, jnp.inf, variance)
            cov = jnp.where(is_flat[..., None] | is_flat[..., None, :], jnp.inf, cov)
        (axis,), rank = self.chain.layout.packing([node]).axes, len(node.shape) - 1
        return Filtered(
            centre, jnp.sqrt(jnp.maximum(variance, 0)), cov if rank and axis != rank - 1 else None
        )

    def resume(self, progress: Progress, new: streaming.Steps) -> tuple[Progress, dict[str, Filtered]] | None:
        """None if a result is not finite, or an index is out of range."""
        inputs = progress, new.columns, new.observations
        if new.count not in self._compiled:
            self._compiled[new.count] = compiled(partial(self._resume, new.count), *inputs)
        results = progress, (moments, is_outside) = jax.tree.map(
            np.asarray, self._compiled[new.count](*inputs)
        )
        is_finite = all(np.isfinite(each).all() for each in jax.tree.leaves(results))
        return (progress, moments) if is_finite and not is_outside.any() else None

    def _resume(self, count: int, progress: Progress, columns: list[Any], seen: Mapping[str, Any]) -> Any:
        chain, steps = self.chain, Steps(self.chain.layout, {})
        arrays = dict(zip(chain.loop.columns, columns, strict=True))
        arrays |= {chain.loop.sites[name]: array for name, array in seen.items()}

        def record(known: Known, _: Linear, __: Linear, belief: Gaussian) -> Any:
            moments = {
                node.name: self._moments(
                    node, chain.view(steps, node, known), belief.mean[None], covariance(belief.root)[None]
                )
                for node in self.nodes
            }
            entries = chain.loop.run(known, [index.value for index in self._indices])
            outside = [index.outside(each).any() for index, each in zip(self._indices, entries, strict=True)]
            return jax.tree.map(lambda part: part[0], moments), jnp.array(outside, bool)

        y = chain.observations([seen[node.name] for node in chain.inner_terms], count)
        linearise = chain.linearise if isinstance(chain, Approximate) else extended
        return run_filter(
            chain, steps, linearise, progress, [arrays[value] for value in steps.row], y, record
        )
