"""What every distribution provides."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.core.names import require_known, state_position
from ppl.distributions.arrays import Numeric, Pytree, Shape, as_array, as_float, as_shape, brief, namespace
from ppl.distributions.constraints import Constraint
from ppl.distributions.inversion import invert_by_bisection
from ppl.distributions.special import Tails, log_indicator

__all__ = ["Distribution", "Shape", "derived"]


class Distribution(Pytree, ABC):
    """A batch of distributions, and a pytree whose leaves are its parameters.

    A subclass lists its array parameters in `arg_constraints` and the distributions (or other pytrees) that
    it holds in `parts`; every other attribute is static, and must be hashable. Constructors store what they
    are given and run no JAX operation, so that building a model compiles nothing.

    A family of scalars that defines `_log_tails` gets `cdf`, `icdf`, `Truncated` and `Censored` from it.
    """

    arg_constraints: ClassVar[Mapping[str, Constraint]] = {}

    def __init__(self, **parameters: Numeric) -> None:
        """Store the parameters as arrays, and check that their shapes agree."""
        for name, value in parameters.items():
            setattr(self, name, as_array(value, f"{type(self).__name__}'s {name}"))
        _ = self.batch_shape

    @property
    @abstractmethod
    def support(self) -> Constraint:
        """The set of one event's values. Its bounds may be arrays, and may depend on other sites."""

    @abstractmethod
    def log_prob(self, value: Numeric) -> Array:
        """The log density of each event: minus infinity outside the support."""

    @abstractmethod
    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        """Independent draws of shape `sample_shape + batch_shape + event_shape`."""

    @property
    def batch_shape(self) -> Shape:
        shapes = {}
        for name, value, rule in self.arguments():
            if np.ndim(value) < rule.event_dim:
                raise ModelError(
                    f"{type(self).__name__}'s {name} has shape {np.shape(value)}, but must be one of {rule}."
                )
            shapes[name] = np.shape(value)[: np.ndim(value) - rule.event_dim]
        return self._broadcast(**shapes)

    @property
    def event_shape(self) -> Shape:
        return ()

    @property
    def shape(self) -> Shape:
        return self.batch_shape + self.event_shape

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        """The names of the values 0, 1, ..., if they have any."""
        return None

    def index(self, state: object) -> int:
        """The position of a named state."""
        if self.states is None:
            raise ModelError(f"{self!r} has no named states. Give it `states=[...]`.")
        return state_position(type(self).__name__, self.states, state)

    @property
    def is_proper(self) -> bool:
        """Whether the density integrates to one."""
        return all(part.is_proper for part in self._wrapped())

    @property
    def has_density(self) -> bool:
        """False if a continuous support holds point masses, which a gradient sampler cannot visit."""
        return all(part.has_density for part in self._wrapped())

    def is_mass(self, value: Numeric) -> Numeric:
        """Whether `log_prob` gives a probability at each event, rather than a density."""
        return self.support.is_discrete

    def simplified(self) -> Distribution:
        """The same distribution, perhaps in a cheaper form that holds only for these very parameters."""
        return self

    @property
    def is_location_scale(self) -> bool:
        """Whether a draw is `loc + scale * noise`, with noise that depends on neither."""
        return False

    @property
    def mean(self) -> Array:
        raise self._lacks("mean")

    @property
    def variance(self) -> Array:
        """The variance of each element."""
        raise self._lacks("variance")

    def cdf(self, value: Numeric) -> Array:
        """P(X ≤ value)."""
        return jnp.exp(self.log_cdf(value))

    def log_cdf(self, value: Numeric) -> Array:
        """log P(X ≤ value)."""
        return self.log_tails(value)[0]

    def log_sf(self, value: Numeric) -> Array:
        """log P(X > value)."""
        return self.log_tails(value)[1]

    def log_tails(self, value: Numeric) -> Tails:
        """`log_cdf` and `log_sf` together."""
        support, x = self.support, as_float(value)
        if support.event_dim or support.bounds is None:
            raise self._lacks("cdf")
        low, high = support.bounds
        x = jnp.floor(x) if support.is_discrete else x
        below = (x < low) | (x == -jnp.inf) if support.is_discrete else x <= low
        above = x >= high
        lower, upper = self._log_tails(jnp.where(below | above, self._interior(), x))
        shape = np.broadcast_shapes(x.shape, self.batch_shape)
        return (
            jnp.broadcast_to(jnp.where(below | above, log_indicator(above), lower), shape),
            jnp.broadcast_to(jnp.where(below | above, log_indicator(~above), upper), shape),
        )

    def icdf(self, q: Numeric) -> Array:
        """The smallest value whose `cdf` is at least `q`."""
        q = as_float(q)
        # Lowered a little, so that rounding cannot skip a step of a discrete cdf.
        level = q * (1 - 16 * jnp.finfo(q.dtype).eps) if self.support.is_discrete else q
        x = self.invert_tails(jnp.log(level), jnp.log1p(-level))
        low, high = self.support.bounds or (-np.inf, np.inf)
        x = jnp.where(q == 0, low, jnp.where(q == 1, high, x))
        x = jnp.where((q >= 0) & (q <= 1), x, jnp.nan)
        return jnp.broadcast_to(x, np.broadcast_shapes(q.shape, self.batch_shape))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        """The quantile with these two tails. A family with a formula for it overrides this."""
        return invert_by_bisection(self, log_cdf, log_sf)

    def to_event(self, reinterpreted_batch_ndims: int | None = None) -> Distribution:
        """The same distribution, with its last batch axes (by default all) taken as part of one event."""
        from ppl.distributions.wrappers.independent import Independent

        count = len(self.batch_shape) if reinterpreted_batch_ndims is None else reinterpreted_batch_ndims
        return Independent(self, count) if count else self

    def expand(self, batch_shape: int | Shape | list[int]) -> Distribution:
        """Independent copies, filling a larger batch."""
        from ppl.distributions.wrappers.expanded import Expanded

        return self if as_shape(batch_shape) == self.batch_shape else Expanded(self, as_shape(batch_shape))

    def replace(self, **parameters: Numeric) -> Self:
        """A copy in which some of the parameters that were given have new values."""
        require_known(
            parameters, [name for name, _, _ in self.arguments()], f"{type(self).__name__} parameter"
        )
        other = copy.copy(self)
        Distribution.__init__(other, **parameters)
        return other

    def arguments(self) -> Iterator[tuple[str, Any, Constraint]]:
        """Each parameter that was given, with the set that it must lie in."""
        for name, rule in self.arg_constraints.items():
            if vars(self).get(name) is not None:
                yield name, vars(self)[name], rule

    def relations(self) -> Iterator[tuple[str, Numeric]]:
        """Each joint condition on the parameters, in words, with an array of where it holds."""
        yield from ()

    def nested(self) -> Iterator[Distribution]:
        """This distribution and every one inside it."""
        yield self
        for part in self._wrapped():
            yield from part.nested()

    def __repr__(self) -> str:
        shown = [brief(vars(self)[name]) for name in self.parts if vars(self).get(name) is not None]
        shown += [f"{name}={brief(value)}" for name, value, _ in self.arguments()]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _log_tails(self, x: Array) -> Tails:
        """Both tails at a float inside the support, which is whole if the support is discrete."""
        raise self._lacks("cdf")

    def _restrict(self, value: Numeric, harmless: Numeric) -> tuple[Array, Array]:
        """The value, `harmless` where it is outside the support, and the logarithm of being inside."""
        inside = self.support.check(value)
        mask = inside[(..., *[None] * self.support.event_dim)]
        return jnp.where(mask, as_float(value), harmless), log_indicator(inside)

    def _interior(self) -> Numeric:
        """For a family of scalars, a point at which formulas are finite."""
        low, high = self.support.bounds or (-np.inf, np.inf)
        xp = namespace(low, high)
        with np.errstate(invalid="ignore"):
            if self.support.is_discrete:
                return xp.where(xp.isfinite(low), low, xp.minimum(high - 1, 0))
            one_sided = xp.where(xp.isfinite(low), low + 1 + abs(low), high - 1 - abs(high))
            point = xp.where(xp.isfinite(high - low), (low + high) / 2, one_sided)
        return xp.where(xp.isfinite(point), point, 0.5)

    def _full(self, value: Numeric) -> Array:
        return jnp.broadcast_to(as_float(value), self.shape)

    def _draw_shape(self, sample_shape: Shape) -> Shape:
        return as_shape(sample_shape) + self.shape

    def _one_of(self, **options: Numeric) -> dict[str, Numeric]:
        given = {name: value for name, value in options.items() if value is not None}
        if len(given) != 1:
            raise ModelError(f"{type(self).__name__} needs exactly one of {' and '.join(options)}.")
        return given

    def _broadcast(self, **shapes: Shape) -> Shape:
        try:
            return np.broadcast_shapes(*shapes.values())
        except ValueError:
            found = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise ModelError(
                f"The batch shapes of {type(self).__name__}'s parameters do not broadcast: {found}."
            ) from None

    def _lacks(self, what: str) -> ModelError:
        return ModelError(f"{type(self).__name__} has no {what}.")

    def _wrapped(self) -> list[Distribution]:
        held = [vars(self).get(name) for name in self.parts]
        found = jax.tree.leaves(held, is_leaf=lambda node: isinstance(node, Pytree))
        return [part for part in found if isinstance(part, Distribution)]

    def _is_child(self, name: str) -> bool:
        return name in self.arg_constraints or name in self.parts


class derived:
    """A parameter that is computed from the others unless it was given, as `probs` is from `logits`."""

    def __init__(self, compute: Callable[[Any], Array]) -> None:
        self.compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> Numeric:
        return self if instance is None else self.compute(instance)
