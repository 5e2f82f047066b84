"""Choosing the cheapest form that a site's likelihood is shown to have."""

from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.distributions import Distribution, LogNormal, Normal
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.inference.rewrites.folding.counts import FUSED
from ppl.inference.rewrites.folding.reading import Opaque
from ppl.inference.rewrites.folding.rows import Applied, evaluated, sources_of
from ppl.inference.rewrites.folding.site import Site
from ppl.inference.rewrites.folding.squares import gaussian_total
from ppl.inference.rewrites.folding.total import Known, Total
from ppl.program import Node, Program

_MOST_DISTINCT = 0.25  # the share of rows, above which weights do not pay


def total_of(program: Program, node: Node) -> Total | None:
    if node.missing is not None and node.law.event_dim:
        return None
    family, site = unwrapped(node.layout.unflatten(node.parameters)), Site(program, node)
    for attempt in (FUSED.get(type(family), _folded), _weighted):
        with suppress(Opaque):
            if total := attempt(site, family):
                return total
    return None


def _folded(site: Site, family: Distribution) -> Total | None:
    if type(family) is LogNormal and (site.seen > 0).all():
        seen = np.log(site.seen, dtype=float)
        log_jacobian = -seen.sum()
    elif type(family) is Normal:
        seen, log_jacobian = site.seen.astype(float), 0.0
    else:
        return None
    mean, scale = site.form(family.loc), site.form(family.scale)
    if isinstance(mean, Applied) or isinstance(scale, Applied) or not np.isfinite(seen).all():
        return None
    return gaussian_total(site.node.name, seen, mean, scale, log_jacobian)


def _weighted(site: Site, family: Distribution) -> Total | None:
    """Each distinct row once, times how often it occurs."""
    if not _is_elementwise(family):
        return None
    leaves = jax.tree.leaves(family)
    if (found := site.distinct([site.form(each) for each in leaves], [site.seen], _MOST_DISTINCT)) is None:
        return None
    cells, forms, explanation = found
    seen, counts = site.seen[cells.examples], cells.total().astype(float)

    def compute(known: Known) -> Any:
        law = jax.tree.unflatten(jax.tree.structure(family), [evaluated(form, known) for form in forms])
        return jnp.where(counts > 0, counts * law.log_prob(seen), 0).sum()

    return Total(sources_of(*forms), compute, explanation)


def _is_elementwise(family: Distribution) -> bool:
    """Whether it is one of the scalar families, and none of its parameters has an axis of its own."""
    is_scalar = type(family).__module__.startswith(
        ("ppl.distributions.continuous", "ppl.distributions.discrete")
    )
    return is_scalar and not any(each.event_dim for each in family.arg_constraints.values())
