"""Telling apart what a user's own family computes now from what it computed before."""

import hashlib
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.distributions.arrays import is_concrete
from ppl.distributions.base import Distribution


def formulas(family: Distribution) -> str:
    """A digest of its density and draws as they trace now, with any globals and closures that they read."""

    def use(family: Distribution, key: Any) -> Any:
        results = [family.log_prob(jnp.zeros(family.shape, int if family.support.is_discrete else float))]
        with suppress(NotImplementedError, TypeError):  # filtering needs no draws
            results.append(family.sample(key))
        return results

    traced = jax.make_jaxpr(use)(family, jax.eval_shape(jax.random.key, 0))
    arrays = (np.asarray(each).tobytes() for each in traced.consts if is_concrete(each))
    return hashlib.sha256(b"".join([str(traced).encode(), *arrays])).hexdigest()
