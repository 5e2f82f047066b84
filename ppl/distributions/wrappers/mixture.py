import math
from collections.abc import Callable, Hashable, Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    is_concrete,
    namespace,
)
from ppl.distributions.base import Distribution
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.special import (
    Tails,
    log_sum_exp,
    safe_log,
)


class Mixture(Distribution):
    """A draw from one of `components`, chosen by `weights`, with the choice summed out.

    `weights` is a vector of probabilities or a `Categorical`. `components` is a list of distributions, or
    one distribution whose last batch axis indexes them.
    """

    parts = ("mixing", "components")

    def __init__(self, weights: Numeric, components: Distribution | Sequence[Distribution]) -> None:
        if isinstance(weights, Distribution) and not isinstance(weights, Categorical):
            raise ModelError(f"Mixture's weights must be probabilities or a Categorical, not {weights!r}.")
        self.mixing = weights if isinstance(weights, Categorical) else Categorical(weights)
        self.components = tuple(components) if isinstance(components, list | tuple) else components
        if not all(isinstance(member, Distribution) for member in self._members):
            raise ModelError(f"Mixture's components must be distributions, not {components!r}.")
        count = (
            self.components.batch_shape[-1:]
            if isinstance(self.components, Distribution)
            else (len(self._members),)
        )
        if count != (self.mixing.size,):
            raise ModelError(
                f"Mixture has {self.mixing.size} weights but {count[0] if count else 1} components. "
                "Give a list of distributions, or one whose last batch axis indexes them."
            )
        if len(shapes := {member.event_shape for member in self._members}) > 1:
            raise ModelError(f"Mixture's components have events of different shapes: {sorted(shapes)}.")
        if len({member.states for member in self._members}) > 1:
            raise ModelError("Mixture's components must have the same states, in the same order.")
        super().__init__()

    @property
    def _is_batched(self) -> bool:
        return isinstance(self.components, Distribution)

    @property
    def _members(self) -> tuple[Distribution, ...]:
        return self.components if isinstance(self.components, tuple) else (self.components,)  # type: ignore[return-value]

    @property
    def batch_shape(self) -> Shape:
        kept = slice(-1 if self._is_batched else None)
        shapes = {f"components[{k}]": member.batch_shape[kept] for k, member in enumerate(self._members)}
        return self._broadcast(weights=self.mixing.batch_shape, **shapes)

    @property
    def event_shape(self) -> Shape:
        return self._members[0].event_shape

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        return self._members[0].states

    @property
    def has_density(self) -> bool:
        return self.support.is_discrete or all(
            member.has_density and not member.support.is_discrete for member in self._members
        )

    @property
    def support(self) -> constraints.Constraint:
        """The components' common support, or else the smallest range that holds them all."""
        supports, rank = [member.support for member in self._members], len(self.event_shape)
        first = supports[0]
        if all(other is first for other in supports) and not any(map(np.ndim, jax.tree.leaves(first))):
            return first
        ranges = [support.bounds or (-np.inf, np.inf) for support in supports]
        low, high = (
            self._extreme(ends, sign) for ends, sign in zip(zip(*ranges, strict=True), (-1, 1), strict=True)
        )
        hull = (
            constraints.Integers if all(support.is_discrete for support in supports) else constraints.Interval
        )
        return constraints.independent(hull(low, high), rank)

    def _extreme(self, ends: Sequence[Numeric], sign: int) -> Numeric:
        """The highest of the components' bounds, or with a negative sign the lowest."""
        if any(is_concrete(end) and np.all(np.isinf(end)) for end in ends):
            return None
        xp, axis = namespace(ends), -1 - len(self.event_shape)
        end = reduce(xp.maximum, [sign * xp.asarray(end) for end in ends])
        return sign * (end.max(axis) if self._is_batched and end.ndim >= -axis else end)

    def _each(self, ask: Callable[[Distribution, Array], Numeric], value: Numeric) -> Array:
        """Every component's answer, along a first axis, so that vector instructions run along the events."""
        x, member, depth = as_float(value), self._members[0], len(self.event_shape)
        rank = 1 + max(len(self.batch_shape), x.ndim - depth)
        if not self._is_batched:
            answers = jnp.broadcast_arrays(*(ask(each, x) for each in self._members))
            return jnp.stack([_padded(each, rank - 1) for each in answers])
        if depth or member.parts or any(rule.event_dim for rule in member.arg_constraints.values()):
            return _leading(ask(member, jnp.expand_dims(x, -1 - depth)), rank)
        return _padded(ask(jax.tree.map(lambda leaf: _leading(leaf, rank), member), x), rank)

    def _weighted(self, terms: Array) -> Array:
        return terms + _leading(self.mixing.log_probs(), terms.ndim)

    def _mix(self, terms: Array) -> Array:
        """log Σ weight · exp(term)."""
        if "logits" in vars(self.mixing):
            return log_sum_exp(self._weighted(terms), axis=0)
        # The weights multiply, since their logarithms would lose the derivative at a weight of zero.
        peak = lax.stop_gradient(self._weighted(terms)).max(0)
        peak = jnp.where(jnp.isinf(peak), 0, peak)
        most = math.log(jnp.finfo(terms.dtype).max) - 1
        ratios = jnp.exp(jnp.where(terms - peak > most, most, terms - peak))
        return safe_log((_leading(as_float(self.mixing.probs), terms.ndim) * ratios).sum(0)) + peak

    def _point_masses(self, value: Numeric, terms: Array) -> Array:
        return self._each(lambda member, x: member.is_mass(x), value) & (self._weighted(terms) > -jnp.inf)

    def log_prob(self, value: Numeric) -> Array:
        terms = self._each(lambda member, x: member.log_prob(x), value)
        if not self.has_density:  # beside a point mass, a density counts for nothing
            masses = self._point_masses(value, terms)
            terms = jnp.where(masses | ~masses.any(0), terms, -jnp.inf)
        return self._mix(terms)

    def is_mass(self, value: Numeric) -> Numeric:
        return self._point_masses(value, self._each(lambda member, x: member.log_prob(x), value)).any(0)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        batch, axis = self.batch_shape, -1 - len(self.event_shape)
        choice_key, *keys = jax.random.split(key, 1 + len(self._members))
        choice = self.mixing.expand(batch).sample(choice_key, sample_shape)
        wanted = (*batch, self.mixing.size) if self._is_batched else batch
        draws = [
            member.expand(wanted).sample(key, sample_shape)
            for member, key in zip(self._members, keys, strict=True)
        ]
        return jnp.take_along_axis(self._stack(draws), choice[(..., *[None] * -axis)], axis).squeeze(axis)

    def _stack(self, arrays: list[Array]) -> Array:
        """The members' arrays as one, with the components' axis just before the event's."""
        return (
            arrays[0]
            if self._is_batched
            else jnp.stack(jnp.broadcast_arrays(*arrays), -1 - len(self.event_shape))
        )

    def _average(self, values: Array) -> Array:
        rank = len(self.event_shape)
        weights = as_float(self.mixing.probs)[(..., *[None] * rank)]
        return (weights * jnp.where((weights == 0) & ~jnp.isfinite(values), 0, values)).sum(-1 - rank)

    @property
    def mean(self) -> Array:
        return self._average(self._stack([member.mean for member in self._members]))

    @property
    def variance(self) -> Array:
        means = self._stack([member.mean for member in self._members])
        offsets = means - jnp.expand_dims(self.mean, -1 - len(self.event_shape))
        return self._average(self._stack([member.variance for member in self._members]) + offsets**2)

    def log_tails(self, value: Numeric) -> Tails:
        lower = self._mix(self._each(lambda member, x: member.log_cdf(x), value))
        return lower, self._mix(self._each(lambda member, x: member.log_sf(x), value))


def _padded(array: Numeric, rank: int) -> Numeric:
    return namespace(array).reshape(array, (1,) * (rank - np.ndim(array)) + np.shape(array))


def _leading(array: Numeric, rank: int) -> Numeric:
    """The array with `rank` axes, and its last one first."""
    return namespace(array).moveaxis(_padded(array, rank), -1, 0)
