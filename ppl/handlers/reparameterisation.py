"""Changing the coordinates that a site is sampled in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from ppl.core.errors import ModelError
from ppl.core.names import as_names
from ppl.handlers.named import ByName
from ppl.handlers.site import Site
from ppl.handlers.stack import Forward


class reparam(ByName):
    """Non-centre location-scale sites: draw standard noise, then shift and scale it. The model is unchanged.

    Takes names, or a mapping from each to how far it stays centred, from 0 to 1. Put it outside any `do` or
    `condition`, which should see the site as it was written.
    """

    def __init__(self, names: Any) -> None:
        super().__init__(names if isinstance(names, Mapping) else dict.fromkeys(as_names(names), 0.0))

    def apply(self, site: Site, centring: Any, forward: Forward) -> Site:
        if site.observed or site.distribution is None:
            return forward(site)
        family: Any = site.law
        if not family.is_location_scale:
            raise ModelError(f"`reparam` needs a location-scale family, but {site.place} is {site.law}.")
        loc, scale = centring * family.loc, jnp.power(family.scale, centring)
        noise = family.replace(loc=loc, scale=scale)
        helper = replace(site, name=f"{site.name} (noise)", distribution=noise, stands_for=site.name)
        value = family.loc + family.scale / scale * (forward(helper).value - loc)
        return forward(site.computed(value))
