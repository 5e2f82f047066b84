"""Integrating out any linear-Gaussian sites, as one least-squares problem.

Each term is a standardised residual, affine in the unknowns. Those of a plate whose rows do not interact
are eliminated row by row, so only the others make a dense matrix.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.names import listing
from ppl.distributions.special import LOG_SQRT_2PI
from ppl.inference.rewrites.gaussian.algebra import Arrow, integrate_rows, linearised
from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat
from ppl.inference.rewrites.gaussian.rows import Entangled, Plate, numbered, ranks, rows_of, rows_read
from ppl.inference.rewrites.gaussian.sites import (
    Values,
    at_all_steps,
    filled,
    formula,
    own_moments,
    place,
    standardise,
)
from ppl.inference.rewrites.gaussian.system import Solution, System
from ppl.program import Node, Program
from ppl.program.elements import NONE
from ppl.program.evaluation import lifted

MOST_SHARED = 2048
MOST_ENTRIES = 2**26  # of the design matrix
_MOST_PER_ROW = 16
_FEW_UNKNOWNS = 32  # are not worth splitting


def static_system(
    program: Program, latent: Sequence[Node], terms: Sequence[Node], derived: Sequence[Node] = ()
) -> "Static":
    """Split by rows if that is needed and can be shown to be right."""
    if sum(node.unseen_count for node in latent) > _FEW_UNKNOWNS:
        with suppress(Unsuited):
            return Static(program, latent, terms, derived, Plate.longest(latent))
    return Static(program, latent, terms, derived)


def rows_along(plate: Plate | None, node: Node) -> np.ndarray:
    """The row of each unknown element of a latent site."""
    return np.where(node.unseen, numbered(node.shape, plate.axis(node.shape, node) if plate else None), NONE)


class Static(System):
    """With a `plate`, the unknowns along it belong to their rows, as do the elements of the sites `given`."""

    def __init__(
        self,
        program: Program,
        latent: Sequence[Node],
        terms: Sequence[Node],
        derived: Sequence[Node] = (),
        plate: Plate | None = None,
        given: Sequence[Node] = (),
    ) -> None:
        super().__init__(latent, terms)
        self.program, self.plate = program, plate
        self.explanation = (
            f"Integrated out by least squares: {listing(self.removed)}. They are Gaussian, and every term "
            "that reads them is Gaussian with a mean that is affine in them."
        )
        self._numbers = {node.value: rows_along(plate, node) for node in (*latent, *given)}
        self._lay_out(plate.size if plate else 0)
        self._gaussian = [node for node in terms if not is_flat(node)]
        room = MOST_ENTRIES // max(self.used.shape[1] + self.shared, 1)
        if self.shared > MOST_SHARED or sum(node.value.size for node in self._gaussian) > room:
            raise Unsuited(f"the {self.shared} unknowns of {listing(self.removed)} make too large a matrix")
        self._term_rows = np.concatenate([[], *(self.rows_of(node).ravel() for node in self._gaussian)])
        self.rows = {node.name: self._numbers[node.value] for node in latent}
        for node in derived:
            with suppress(Entangled):
                if node.value.size <= room:
                    self.rows[node.name] = self.rows_of(node)
        self.reported = [program.nodes[name] for name in self.rows]

    def _lay_out(self, count: int) -> None:
        """Place each unknown element in a (count + 1, width) table, or after it if it is shared."""
        rows = np.concatenate([[], *(self._numbers[node.value][node.unseen] for node in self.latent)])
        rows = np.where(rows == NONE, count, rows).astype(int)
        sizes, slots = np.bincount(rows, minlength=count + 1), ranks(rows)
        width, self.shared = int(sizes[:-1].max(initial=0)), int(sizes[-1])
        if width > _MOST_PER_ROW:
            raise Unsuited(f"each row has {width} unknowns")
        self.used = np.arange(width) < np.append(sizes[:-1], 0)[:, None]
        positions = iter(
            np.split(
                np.where(rows == count, self.used.size, rows * width) + slots,
                np.cumsum([node.unseen_count for node in self.latent]),
            )
        )
        self._positions = {node.name: np.zeros(node.shape, int) for node in self.latent}
        for node in self.latent:
            self._positions[node.name][node.unseen] = next(positions)

    def rows_of(self, node: Node) -> np.ndarray:
        """The row that each element of a Gaussian or deterministic site depends on."""
        own = self._numbers.get(node.value, np.broadcast_to(NONE, node.shape))
        if self.plate is None:
            return own
        if node.is_random and node.site.time_shape:
            raise Entangled
        return rows_of(node, self.rows_read(node, formula(node)), own)

    def rows_read(self, node: Node, outputs: Sequence[Any]) -> Mapping[Any, np.ndarray]:
        return rows_read(self.program.block(self.program.inputs_of(node), outputs), self._numbers)

    def log_marginal(self, values: Values) -> Array:
        return self._integrate(values)[1].sum()

    def recover(self, values: Values, key: Array) -> dict[str, Array]:
        return self._sites(*self._integrate(values)[0].draw(key))

    def draw(self, posterior: Arrow, key: Array, count: int) -> dict[str, Array]:
        return jax.vmap(lambda key: self._sites(*posterior.draw(key)))(jax.random.split(key, count))

    def solve(self, values: Values) -> Solution:
        posterior, log_evidence = self._integrate(values)

        def means(shift: Array) -> tuple[dict[str, Array], dict[str, Array]]:
            sites = self._shifted(posterior.shared.mean, posterior.mean, shift)
            derived = [node for node in self.reported if node.name not in sites]
            noises = {}
            for node, parts in _formulas(self.program, {**values, **sites}, derived):
                sites[node.name], noises[node.name] = own_moments(node, parts)
            return sites, noises

        (mean, noise), (slopes, _) = linearised(means, self.used.shape[1] + self.shared)
        moments = {
            name: (mean[name], posterior.variance(slopes[name], rows) + noise.get(name, 0))
            for name, rows in self.rows.items()
        }
        return Solution(log_evidence, moments, posterior)

    def sum_variance(self, values: Values, posterior: Arrow, weights: Values) -> Array:
        """Of a weighted sum of reported sites: the squared length of its slope in all the standard noise."""
        derived = [node for node in self.reported if node.name in weights and node not in self.latent]

        def total(noises: tuple[Array, list[Array]]) -> Array:
            sites = self._sites(*posterior.at(noises[0]))
            for (node, parts), noise in zip(
                _formulas(self.program, {**values, **sites}, derived), noises[1], strict=True
            ):
                sites[node.name] = filled(node, at_all_steps(place, node, parts, noise))
            return jnp.stack([jnp.sum(sites[name] * weights[name]) for name in weights]).sum()

        slopes = jax.grad(total)((jnp.zeros(posterior.noises), [jnp.zeros(node.shape) for node in derived]))
        return jnp.stack([jnp.square(slope).sum() for slope in jax.tree.leaves(slopes)]).sum()

    def _integrate(self, values: Values) -> tuple[Arrow, Array]:
        def residuals(shift: Array) -> tuple[Array, Array]:
            sites = {**values, **self._shifted(np.zeros(self.shared), np.zeros(self.used.shape), shift)}
            return standard_residuals(self.program, sites, self._gaussian)

        (offset, constants), (design, _) = linearised(residuals, self.used.shape[1] + self.shared)
        count = len(self.used)
        rows = self._term_rows.astype(int) % count
        posterior, log_integrals, is_singular = integrate_rows(design, offset, rows, self.used)
        log_integrals -= jax.ops.segment_sum(constants, rows, count) if count > 1 else constants.sum()
        is_improper = any(map(is_flat, self.latent)) & is_singular & jnp.isfinite(design).all()
        return posterior, jnp.where(is_improper, jnp.inf, log_integrals)

    def _shifted(self, shared: Any, own: Any, shift: Array) -> dict[str, Array]:
        """One shift moves an unknown of every row, so that a few derivatives give the whole design."""
        width = self.used.shape[1]
        return self._sites(shared + shift[width:], own + shift[:width])

    def _sites(self, shared: Array, own: Array) -> dict[str, Array]:
        unknowns, sites = jnp.concatenate([own.ravel(), shared]), {}
        for node in self.latent:
            value = unknowns[self._positions[node.name]] if node.value.size else jnp.zeros(node.shape)
            sites[node.name] = filled(node, value)
        return sites


def standard_residuals(program: Program, sites: Values, nodes: Sequence[Node]) -> tuple[Array, Array]:
    """The noise behind each element of some Gaussian sites, and the log of what its density is divided by."""
    errors, constants = [jnp.zeros(0)], [jnp.zeros(0)]
    for node, parts in _formulas(program, sites, nodes):
        value = sites[node.name] if node.name in sites else lifted(node.known_value)
        error, log_scale = at_all_steps(standardise, node, parts, value)
        counts = True if node.name in sites or node.missing is None else ~node.missing
        errors.append(jnp.where(counts, error, 0).ravel())
        constants.append(jnp.where(counts, log_scale + LOG_SQRT_2PI, 0).ravel())
    return jnp.concatenate(errors), jnp.concatenate(constants)


def _formulas(program: Program, sites: Values, nodes: Sequence[Node]) -> list[tuple[Node, list[Any]]]:
    parts = iter(program.evaluate(sites, [value for node in nodes for value in formula(node)]))
    return [(node, [next(parts) for _ in formula(node)]) for node in nodes]
