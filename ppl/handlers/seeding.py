"""Drawing values."""

import zlib
from collections import Counter
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.handlers.site import Site
from ppl.handlers.stack import Forward, Handler


class seed(Handler):
    """Draw every site that has no value yet. `rng_seed` is an integer or a JAX key.

    A site's key comes from its name, so its noise stays the same when other sites come, go or are set.
    """

    def __init__(self, rng_seed: Any) -> None:
        self.rng_seed = rng_seed

    def reset(self) -> None:
        is_number = isinstance(self.rng_seed, int | np.integer)
        self.key = jax.random.key(self.rng_seed) if is_number else self.rng_seed
        self.visits: Counter[str] = Counter()

    def process(self, site: Site, forward: Forward) -> Site:
        if site.value is None and site.kind == "sample":
            site = site.filled(draw(site, self.key_for(site)))
        elif site.value is None and site.kind == "subsample":
            size, count = site.init
            site = replace(site, value=jax.random.choice(self.key_for(site), size, (count,), replace=False))
        return forward(site)

    def key_for(self, site: Site) -> Array:
        name = site.stands_for or site.name
        self.visits[name] += 1
        key = jax.random.fold_in(self.key, zlib.crc32(f"{name}/{self.visits[name]}".encode()))
        for step in site.steps:
            key = jax.random.fold_in(key, step)
        return key


def draw(site: Site, key: Array) -> Array:
    if not site.law.is_proper:
        raise ModelError(
            f"The site {site.place} has an improper prior, which cannot be drawn from. "
            "Give it a proper prior, or fix it with `do`."
        )
    return site.law.sample(key).astype(site.dtype)
