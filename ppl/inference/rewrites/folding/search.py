"""Choosing the cheapest form that a site's likelihood is shown to have."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.distributions import Bernoulli, Distribution, LogNormal, Normal, Poisson
from ppl.distributions.special import log_factorial
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.inference.rewrites.folding.cells import find_cells
from ppl.inference.rewrites.folding.logistic import log_sigmoid_total
from ppl.inference.rewrites.folding.reading import Opaque, Reader
from ppl.inference.rewrites.folding.rows import (
    Applied,
    Form,
    evaluated,
    mapped,
    sources_of,
    terms_of,
)
from ppl.inference.rewrites.folding.squares import gaussian_total
from ppl.inference.rewrites.folding.total import Known, Total
from ppl.program import Node, Program
from ppl.program.ir import Value

_MOST_DISTINCT = 0.25  # the share of rows, above which weights do not pay


def total_of(program: Program, node: Node) -> Total | None:
    family = unwrapped(node.layout.unflatten(node.parameters))
    if node.missing is not None and node.law.event_dim:
        return None
    site = _Site(program, node)
    leaves, layout = jax.tree.flatten(family)
    if _is_elementwise(family):
        with suppress(Opaque):
            if total := site.folded(family) or site.weighted([site.form(each) for each in leaves], layout):
                return total
    return site.fused(family)


def _is_elementwise(family: Distribution) -> bool:
    """Whether it is one of the scalar families, and none of its parameters has an axis of its own."""
    is_scalar = type(family).__module__.startswith(
        ("ppl.distributions.continuous", "ppl.distributions.discrete")
    )
    return is_scalar and not any(each.event_dim for each in family.arg_constraints.values())


def _before(value: Value, link: str) -> Value | None:
    """What `value` is the function `link` of, even if it was then named with `deterministic`."""
    while value.op is not None and value.op.name == "name":
        value = value.op.inputs[0]
    return value.op.inputs[0] if value.op is not None and value.op.name == link else None


class _Site:
    def __init__(self, program: Program, node: Node) -> None:
        self.node = node
        self.kept = slice(None) if node.missing is None else np.flatnonzero(~node.missing)
        self.seen = self._rows(node.known_value)
        random = [name for name in program.inputs_of(node) if name != node.name]
        covariates = (each for each in map(program.nodes.__getitem__, random) if not each.is_latent)
        seen = {each.value: each.known_value for each in covariates}
        self.reader = Reader(program.block(random, node.parameters), seen, node.value.size)

    def _rows(self, array: Any, xp: Any = np) -> Any:
        return xp.broadcast_to(array, self.node.shape).reshape(-1)[self.kept]

    def form(self, value: Value) -> Form:
        """Data that is not finite is left to the plain terms, which report it, even beside a gap."""
        form = self.reader.form(value)
        if not all(np.isfinite(term.column).all() for term in terms_of(form)):
            raise Opaque
        return mapped(form, self._rows)

    def folded(self, family: Distribution) -> Total | None:
        if type(family) is LogNormal and (self.seen > 0).all():
            seen = np.log(self.seen, dtype=float)
            log_jacobian = -seen.sum()
        elif type(family) is Normal:
            seen, log_jacobian = self.seen.astype(float), 0.0
        else:
            return None
        mean, scale = self.form(family.loc), self.form(family.scale)
        if isinstance(mean, Applied) or isinstance(scale, Applied) or not np.isfinite(seen).all():
            return None
        return gaussian_total(self.node.name, seen, mean, scale, log_jacobian)

    def weighted(self, forms: Sequence[Form], layout: Any) -> Total | None:
        """Each distinct row once, times how often it occurs."""
        terms, rows = [term for form in forms for term in terms_of(form)], len(self.seen)
        columns = [
            self.seen,
            *(term.column for term in terms),
            *(pick.positions for term in terms for pick in term.picks),
        ]
        if (cells := find_cells(columns, rows, _MOST_DISTINCT * rows)) is None:
            return None
        distinct = [mapped(form, lambda array: array[cells.examples]) for form in forms]
        seen, counts = self.seen[cells.examples], cells.total().astype(float)

        def compute(known: Known) -> Any:
            law = layout.unflatten([evaluated(form, known) for form in distinct])
            return jnp.where(counts > 0, counts * law.log_prob(seen), 0).sum()

        text = (
            f"The {rows} rows of {self.node.name!r} were counted as {np.count_nonzero(counts)} distinct ones."
        )
        return Total(sources_of(*forms), compute, text)

    def fused(self, family: Distribution) -> Total | None:
        """The two commonest links, where the data are in the support."""
        seen = self.seen.astype(float)
        if type(family) is Bernoulli and np.isin(seen, (0, 1)).all():
            logits = family.logits if "logits" in vars(family) else _before(family.probs, "logistic")
            signs = 2 * seen - 1
            return self._of_predictor(logits, lambda eta: log_sigmoid_total(signs * eta))
        if type(family) is Poisson and (seen == np.abs(np.round(seen))).all():
            log_rate = _before(family.rate, "exp")
            return self._of_predictor(
                log_rate,
                lambda eta: (
                    (jnp.where(seen > 0, seen * eta, 0) - jnp.exp(eta)).sum() - log_factorial(seen).sum()
                ),
            )
        return None

    def _of_predictor(self, value: Value | None, total: Callable[[Any], Any]) -> Total | None:
        """A plain regression's columns are laid out afresh, with the rows last, for vector instructions."""
        if value is None:
            return None
        with suppress(Opaque):
            form = self.form(value)
            if not isinstance(form, Applied) and all(term.is_shared for term in form):
                return Total(sources_of(form), lambda known: total(evaluated(form, known)))
        if len(self.node.shape) > 1:  # broadcasting along an axis costs less than flattened rows
            return None
        return Total([value], lambda known: total(self._rows(known[value], jnp).astype(float)))
