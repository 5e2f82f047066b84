"""Seeing the value of a site."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.core.errors import ModelError
from ppl.core.records import Likelihood
from ppl.distributions import Bernoulli
from ppl.handlers.named import ByName
from ppl.handlers.site import Site
from ppl.handlers.stack import Forward
from ppl.handlers.values import by_label, encode, finite_range, local_part, observed


class condition(ByName):
    """Observe sites by name. A `ppl.Likelihood` is virtual evidence. Put it outside any `do`."""

    def apply(self, site: Site, value: Any, forward: Forward) -> Site:
        if value is None:
            return forward(site)
        if site.kind not in ("sample", "deterministic"):
            raise ModelError(f"{site.place} is a {site.kind}, which cannot be observed. Name a random site.")
        if site.is_set:
            raise ModelError(
                f"The site {site.place} is fixed by `do`, so it cannot also be observed. Drop one of the two."
            )
        if isinstance(value, Likelihood):
            return _weighed(forward(site), value, forward)
        if site.observed:
            raise ModelError(
                f"The site {site.place} is already observed. Leave it out of the data or out of the evidence."
            )
        if (placed := by_label(site, value)) is not None:
            value = [placed.get(position) for position in range(site.shape[0])]
        return forward(observed(site, local_part(site, encode(site, value))))


def _weighed(site: Site, likelihood: Likelihood, forward: Forward) -> Site:
    """Virtual evidence is a child that was seen, with a probability proportional to the weight."""
    low, states = _finite_states(site)
    weights = likelihood.over(site.name, states)
    top = max(weights.max(), 1.0)
    probs = jnp.asarray(weights / top)[jnp.asarray(site.value, int) - low]
    child = Site(f"{site.name} (likelihood)", "sample", Bernoulli(probs), stands_for=site.name)
    child = replace(child, frames=site.frames, steps=site.steps, location=site.location)
    forward(observed(child, np.ones(probs.shape, int)))
    return site


def _finite_states(site: Site) -> tuple[int, Any]:
    if site.states is not None:
        return 0, site.states
    if site.distribution is None and site.dtype == bool:
        return 0, range(2)
    if site.distribution is not None and not site.event_dim and (span := finite_range(site.law.support)):
        return span.start, span
    raise ModelError(
        f"A `Likelihood` weighs a fixed, finite set of states, which {site.place} does not have. "
        "Add an observed child of it, or a `ppl.factor`, to the model."
    )
