from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions.arrays import (
    Numeric,
    Shape,
    floats,
    is_concrete,
)
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.location_scale import LocationScale
from ppl.distributions.moments import moments
from ppl.distributions.special import (
    LOG_2,
    Tails,
    log_add,
    log_difference,
)
from ppl.distributions.wrappers.bounded import Bounded


class Truncated(Bounded):
    """`base_dist`, given that its value lies from `low` to `high`, both included. None leaves an end open."""

    def relations(self) -> Iterator[tuple[str, Numeric]]:
        yield self._ordered(strictly=not self.support.is_discrete)

    def _ends(self) -> tuple[Tails, Tails]:
        """The base's tails just before `low`, and at `high`."""
        never, surely = floats(-np.inf, 0.0)
        start = (never, surely) if self.low is None else self._tails_before(self.low)
        return start, (surely, never) if self.high is None else self.base.log_tails(self.high)

    def simplified(self) -> Distribution:
        base, ends = self.base, [end for end in (self.low, self.high) if end is not None]
        if not (isinstance(base, LocationScale) and base.is_symmetric and is_concrete(base.loc, ends)):
            return self
        is_half = (
            len(ends) == 1 and np.ndim(base.loc) == np.ndim(ends[0]) == 0 and np.equal(base.loc, ends[0])
        )
        return _Half(base, self.low, self.high) if is_half else self

    def log_mass(self) -> Array:
        """The base's log probability of lying within the bounds."""
        start, stop = self._ends()
        return start[1] if self.high is None else stop[0] if self.low is None else _log_between(start, stop)

    def log_prob(self, value: Numeric) -> Array:
        return jnp.where(self.support.check(value), self.base.log_prob(value) - self.log_mass(), -jnp.inf)

    def is_mass(self, value: Numeric) -> Numeric:
        return self.base.is_mass(value)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        level = jax.random.uniform(
            key, self._draw_shape(sample_shape), minval=jnp.finfo(jnp.result_type(float)).tiny
        )
        draws = self.invert_tails(jnp.log(level), jnp.log1p(-level))
        return draws.astype(int) if self.support.is_discrete else draws

    @property
    def mean(self) -> Array:
        return moments(self)[0]

    @property
    def variance(self) -> Array:
        return moments(self)[1]

    def _log_tails(self, x: Array) -> Tails:
        (start, stop), here = self._ends(), self.base.log_tails(x)
        log_mass = _log_between(start, stop)
        return _log_between(start, here) - log_mass, _log_between(here, stop) - log_mass

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        start, stop = self._ends()
        log_mass = _log_between(start, stop)
        lower, upper = log_add(start[0], log_cdf + log_mass), log_add(stop[1], log_sf + log_mass)
        return self._clip(self.base.invert_tails(lower, upper))


class _Half(Truncated):
    """A symmetric family cut at its centre, as in a half-t prior. Its tails need not be worked out."""

    def log_mass(self) -> Array:
        return jnp.asarray(-LOG_2)


def _log_between(start: Tails, stop: Tails) -> Array:
    """The log mass between two points, from whichever pair of tails is smaller."""
    is_lower = stop[0] < start[1]
    return log_difference(jnp.where(is_lower, stop[0], start[1]), jnp.where(is_lower, start[0], stop[1]))
