from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    is_concrete,
    last_axes,
    namespace,
)
from ppl.distributions.base import Distribution
from ppl.distributions.membership import tolerance
from ppl.distributions.moments import moments
from ppl.distributions.special import (
    Tails,
)
from ppl.distributions.transforms import Affine, Compose, Joint, Transform


class Transformed(Distribution):
    """The law of a continuous `base_distribution` after a transform, or a list of them applied in order."""

    parts = ("base", "transform")

    def __init__(self, base_distribution: Distribution, transforms: Transform | Sequence[Transform]) -> None:
        base = base_distribution
        steps = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not isinstance(base, Distribution) or not all(isinstance(step, Transform) for step in steps):
            raise ModelError(
                "Transformed takes a distribution and transforms, as in "
                f"`Transformed(dist.Normal(0, 1), dist.transforms.Exp())`, not {base!r} and {transforms!r}."
            )
        if base.support.is_discrete or not base.has_density:
            raise ModelError(
                f"Transformed needs a base with a density, unlike {base!r}. Use `ppl.deterministic`."
            )
        self.transform: Transform = steps[0] if len(steps) == 1 else Compose(steps)
        if len(base.shape) < self.transform.domain_dim:
            raise ModelError(
                f"{self.transform!r} takes {self.transform.domain_dim} axes, "
                f"but {base!r} has shape {base.shape}. Use `expand` first."
            )
        base = base.expand(self._base_batch(base))
        self.base = base.to_event(max(self.transform.domain_dim - len(base.event_shape), 0))

    def _base_batch(self, base: Distribution) -> Shape:
        """The batch that gives each element of the transform's parameters a draw of its own."""
        with suppress(ValueError):
            shape = self.transform.inverse_shape(self.transform.forward_shape(base.shape))
            batch = shape[: len(shape) - len(base.event_shape)]
            if batch + base.event_shape == shape:
                return batch
        raise ModelError(f"The parameters of {self.transform!r} do not fit {base!r}, of shape {base.shape}.")

    @property
    def _joint(self) -> Transform:
        """The transform of whole events."""
        extra = len(self.base.event_shape) - self.transform.domain_dim
        return Joint(self.transform, extra) if extra else self.transform

    @property
    def batch_shape(self) -> Shape:
        return self.base.batch_shape

    @property
    def event_shape(self) -> Shape:
        return self.transform.forward_shape(self.base.shape)[len(self.batch_shape) :]

    @property
    def support(self) -> constraints.Constraint:
        inner = self.base.support
        if inner.bounds is None or self.transform.domain_dim or self.transform.event_dim:
            return _Image(inner, self._joint)
        closed = (
            bool(np.any(np.isfinite(inner.bounds[0]) | np.isfinite(inner.bounds[1])))
            if is_concrete(inner)
            else True
        )
        ends = self.transform.image(*inner.bounds)
        return constraints.independent(constraints.Interval(*ends, (closed, closed)), inner.event_dim)

    def relations(self) -> Iterator[tuple[str, Numeric]]:
        if (bounds := self.support.bounds) is not None:
            yield f"{self.transform!r} is one to one on {self.base.support}", namespace(bounds).less(*bounds)

    def log_prob(self, value: Numeric) -> Array:
        if self.event_shape:
            onto = self.support.bijection()
            harmless = onto(np.zeros(onto.inverse_shape(self.shape)))
        else:
            harmless = self._interior()
        y, inside = self._restrict(value, harmless)
        x = self.transform.inverse(y)
        log_density = self.base.log_prob(x)
        return jnp.where(
            log_density == -jnp.inf, -jnp.inf, log_density - self._joint.log_det_jacobian(x) + inside
        )

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return as_float(self.transform(self.base.sample(key, sample_shape)))

    @property
    def mean(self) -> Array:
        return (
            as_float(self.transform(self.base.mean))
            if isinstance(self.transform, Affine)
            else self._moments()[0]
        )

    @property
    def variance(self) -> Array:
        if isinstance(self.transform, Affine):
            return self.base.variance * self.transform.scale**2
        return self._moments()[1]

    def _moments(self) -> tuple[Array, Array]:
        if self.event_shape:
            raise self._lacks("moments for vectors, unless its transform is Affine")
        return moments(self)

    def _oriented(self, lower: Array, upper: Array) -> Tails:
        rising = self.transform.is_increasing
        return jnp.where(rising, lower, upper), jnp.where(rising, upper, lower)

    def _log_tails(self, x: Array) -> Tails:
        return self._oriented(*self.base.log_tails(self.transform.inverse(x)))

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return as_float(self.transform(self.base.invert_tails(*self._oriented(log_cdf, log_sf))))


class _Image(constraints.Constraint):
    parts = ("base", "transform")

    def __init__(self, base: constraints.Constraint, transform: Transform) -> None:
        self.base, self.transform, self.event_dim = base, transform, transform.event_dim

    def _contains(self, value: Numeric, xp: ModuleType) -> Numeric:
        x = self.transform.inverse(value)
        slack = tolerance(value)
        returns = xp.isclose(self.transform(x), value, slack, slack)
        return self.base.check(x) & returns.all(last_axes(self.event_dim))

    def bijection(self) -> Transform:
        return Compose([self.base.bijection(), self.transform])

    def __str__(self) -> str:
        return f"the image of {self.base} under {self.transform!r}"
