from collections.abc import Iterator
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    namespace,
)
from ppl.distributions.moments import moments
from ppl.distributions.special import (
    Tails,
    log_indicator,
)
from ppl.distributions.wrappers.bounded import Bounded
from ppl.distributions.wrappers.truncated import Truncated


class Censored(Bounded):
    """`base_dist`, with any value beyond `low` or `high` recorded as that bound.

    Bounds may differ from row to row, and be infinite in rows that are not censored.
    """

    @property
    def has_density(self) -> bool:
        return self.support.is_discrete

    def relations(self) -> Iterator[tuple[str, Numeric]]:
        yield self._ordered(strictly=False)
        if self.support.is_discrete:
            for name, end, _ in self.arguments():
                yield f"{name} is an integer", namespace(end).floor(end) == end

    def _piles(self) -> Iterator[tuple[Array, Array]]:
        """Each bound, with the log probability of reaching it."""
        if self.low is not None:
            yield as_float(self.low), self.base.log_cdf(self.low)
        if self.high is not None:
            yield as_float(self.high), self._tails_before(self.high)[1]

    def log_prob(self, value: Numeric) -> Array:
        x = as_float(value)
        result = jnp.where(self.support.check(value), self.base.log_prob(x), -jnp.inf)
        for end, log_mass in self._piles():
            result = jnp.where((x == end) & (log_mass != -jnp.inf), log_mass, result)
        if self.low is not None and self.high is not None:
            return jnp.where((x == self.low) & (x == self.high), 0.0, result)
        return result

    def is_mass(self, value: Numeric) -> Numeric:
        piled = [(as_float(value) == end) & (log_mass > -jnp.inf) for end, log_mass in self._piles()]
        return reduce(jnp.logical_or, piled, self.base.is_mass(value))

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        draws = self.base.expand(self.batch_shape).sample(key, sample_shape)
        return self._clip(draws).astype(draws.dtype)

    def _moments(self) -> tuple[Array, Array]:
        if self.support.is_discrete:
            return moments(self)
        if not self.base.has_density:
            raise self._lacks("moments if its base has point masses of its own")
        middle = Truncated(self.base, self.low, self.high)
        share, (mean, variance) = jnp.exp(middle.log_mass()), moments(middle)
        pieces = [
            (jnp.where(log_mass > -jnp.inf, end, 0), jnp.exp(log_mass)) for end, log_mass in self._piles()
        ]
        overall = share * mean + sum(end * mass for end, mass in pieces)
        spread = sum((place - overall) ** 2 * mass for place, mass in [*pieces, (mean, share)])
        return overall, share * variance + spread

    @property
    def mean(self) -> Array:
        return self._moments()[0]

    @property
    def variance(self) -> Array:
        return self._moments()[1]

    def log_tails(self, value: Numeric) -> Tails:
        x, (low, high) = as_float(value), self.support.bounds or (-np.inf, np.inf)
        (lower, upper), beyond = self.base.log_tails(x), (x < low) | (x >= high)
        return jnp.where(beyond, log_indicator(x >= high), lower), jnp.where(
            beyond, log_indicator(x < high), upper
        )

    def invert_tails(self, log_cdf: Array, log_sf: Array) -> Array:
        return self._clip(self.base.invert_tails(log_cdf, log_sf))
