"""The density of what was seen of events that have gaps."""

import jax.numpy as jnp
from jax import Array

from ppl.distributions.arrays import as_float, sum_last
from ppl.distributions.base import Distribution
from ppl.distributions.linalg import seen_root
from ppl.distributions.multivariate.normal import MultivariateNormal
from ppl.distributions.special import LOG_SQRT_2PI
from ppl.distributions.wrappers.reshaped import unwrapped


def log_prob_of_seen(law: Distribution, value: Array) -> Array:
    """`law.log_prob`, with the entries that are NaN integrated out. NaN if that has no closed form."""
    family, seen = unwrapped(law), ~jnp.isnan(value)
    if getattr(family, "marginalises_missing", False):
        terms = family.log_prob(value)
    elif type(family) is MultivariateNormal:
        padded = MultivariateNormal(0.0, scale_tril=seen_root(as_float(family.covariance_matrix), seen))
        terms = padded.log_prob(jnp.where(seen, value - family.loc, 0)) + (~seen).sum(-1) * LOG_SQRT_2PI
    else:
        own = tuple(range(-len(family.event_shape), 0))
        terms = jnp.where(seen.all(own), family.log_prob(jnp.nan_to_num(value)), jnp.nan)
        terms = jnp.where(seen.any(own), terms, 0)
    return sum_last(terms, len(law.event_shape) - len(family.event_shape))
