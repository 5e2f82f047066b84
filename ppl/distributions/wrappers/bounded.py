"""What `Truncated` and `Censored` have in common."""

from collections.abc import Hashable
from typing import ClassVar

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
from ppl.distributions.special import (
    Tails,
)


class Bounded(Distribution):
    """A distribution of scalars, confined to lie from `low` to `high`, both included."""

    arg_constraints: ClassVar = {"low": constraints.extended_real, "high": constraints.extended_real}
    parts = ("base",)
    low: Numeric = None
    high: Numeric = None

    def __init__(self, base_dist: Distribution, low: Numeric = None, high: Numeric = None) -> None:
        self.base = scalar_base(self, base_dist)
        super().__init__(**{name: end for name, end in (("low", low), ("high", high)) if end is not None})

    @property
    def batch_shape(self) -> Shape:
        return self._broadcast(base=self.base.batch_shape, low=np.shape(self.low), high=np.shape(self.high))

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        return self.base.states

    @property
    def support(self) -> constraints.Constraint:
        inner = self.base.support
        low, high = inner.bounds or (-np.inf, np.inf)
        xp = namespace(low, high, self.low, self.high)
        if self.low is not None:
            low = _tighter(xp.ceil(self.low) if inner.is_discrete else self.low, low, "maximum")
        if self.high is not None:
            high = _tighter(xp.floor(self.high) if inner.is_discrete else self.high, high, "minimum")
        if inner.is_discrete:
            return constraints.Integers(low, high)
        closed = inner.closed if isinstance(inner, constraints.Interval) else (True, True)
        return constraints.Interval(
            low, high, (closed[0] or self.low is not None, closed[1] or self.high is not None)
        )

    def _ordered(self, strictly: bool) -> tuple[str, Numeric]:
        low, high = self.support.bounds or (-np.inf, np.inf)
        xp = namespace(low, high)
        sign, holds = ("<", xp.less) if strictly else ("<=", xp.less_equal)
        return f"low {sign} high, within {self.base.support}", holds(low, high)

    def _tails_before(self, x: Numeric) -> Tails:
        """log P(X < x) and log P(X ≥ x) under the base."""
        x = as_float(x)
        if self.base.support.is_discrete:
            return self.base.log_tails(jnp.ceil(x) - 1)
        if not self.base.has_density:
            limits = jnp.finfo(x.dtype)
            x = x - lax.stop_gradient(jnp.clip(abs(x) * limits.eps, limits.tiny, limits.max))
        return self.base.log_tails(x)

    def _clip(self, x: Array) -> Array:
        low, high = self.support.bounds or (-np.inf, np.inf)
        return jnp.where(x < low, low, jnp.where(x > high, high, x))


def scalar_base(wrapper: Distribution, base: object) -> Distribution:
    name = type(wrapper).__name__
    if not isinstance(base, Distribution):
        raise ModelError(f"{name} takes a distribution first, such as `dist.Normal(0, 1)`, not {base!r}.")
    if base.event_shape:
        raise ModelError(
            f"{name} takes a distribution of scalars, but {base!r} has events of shape {base.event_shape}. "
            "If its elements are independent, call `to_event` afterwards."
        )
    return base


def _tighter(given: Numeric, own: Numeric, choose: str) -> Numeric:
    if is_concrete(own) and np.ndim(own) == 0 and np.isinf(own):
        return given
    return getattr(namespace(given, own), choose)(given, own)
