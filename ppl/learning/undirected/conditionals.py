"""The distribution of each element of a field given the others, for pseudo-likelihood and Gibbs sweeps."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.errors import TooLarge
from ppl.core.names import listing
from ppl.inference.rewrites.restaging import restaged
from ppl.inference.rewrites.summing.variables import MOST_ENTRIES
from ppl.inference.rewrites.summing.weights import draw, log_total
from ppl.learning.undirected.field import Field, Values
from ppl.program.colouring import colour
from ppl.program.elements import NONE, element_reads
from ppl.program.ir import Value

_FORBIDDEN = -1e30  # stands for the log of a zero weight, so that two such terms have a difference


class Conditionals:
    """Elements of one colour share no term, so they are varied together. States are (element, row) here."""

    def __init__(self, field: Field) -> None:
        self.field = field
        sizes = [math.prod(shape) for shape in field.shapes]
        self.size = sum(sizes)
        self.lows, self.spans = np.repeat([(span.start, len(span)) for span in field.ranges], sizes, 0).T
        unseen = {
            node.name: np.ones(node.shape) if node.missing is None else node.missing for node in field.sites
        }
        numbers = np.where(field.states(unseen)[0], np.arange(self.size), NONE)

        def terms(state: Array, *params: Array) -> Array:
            return field.terms(
                {node.name: value for node, value in zip(field.params, params, strict=True)}, state
            )

        block = restaged(
            terms, [Value((self.size,), jnp.result_type(int)), *(node.value for node in field.params)]
        )
        (found,) = element_reads(block, ["state", *[""] * len(field.params)], {"state": numbers})
        self.term_count = block.outputs[0].size
        if found.whole and self.size * self.term_count > MOST_ENTRIES:
            raise TooLarge(
                f"Some term may read all {self.size} elements of {listing(unseen)}, so "
                "each conditional distribution would need every term. Write the factor as a sum over edges."
            )
        colouring = colour(found, (self.term_count,), {"state": numbers})
        colours = np.where(numbers == NONE, NONE, colouring.colours["state"])
        self.members = colours == np.arange(colours.max() + 1)[:, None]
        self.owners = colouring.scopes.T  # for each colour and term, the element that it reads

    def log_odds(self, values: Values, states: Array, base: Array, members: Array, owners: Array) -> Array:
        """Of moving each of some `members` on by 0, 1, ... values, in a circle."""

        def moved_by(shift: Any) -> Array:
            changes = self.terms(values, self._shifted(states, shift * members[:, None])) - base
            totals = jax.ops.segment_sum(changes, owners, self.size)
            return jnp.where((members & (shift < self.spans))[:, None], totals, -jnp.inf)

        others = jax.vmap(moved_by)(np.arange(1, self.spans.max()))
        return jnp.concatenate([jnp.zeros((1, *states.shape)), others])

    def terms(self, values: Values, states: Array) -> Array:
        terms = jax.vmap(self.field.terms, (None, 1), 1)(values, states)
        return jnp.where(terms == -jnp.inf, _FORBIDDEN, terms)

    def log_pseudolikelihoods(self, values: Values, states: Array) -> Array:
        """For each row, the total log probability of its elements, each given the others."""
        base = self.terms(values, states)

        @jax.checkpoint
        def of_colour(colour: tuple[Array, Array]) -> Array:
            return -log_total(self.log_odds(values, states, base, *colour)).sum(0)

        totals = lax.map(of_colour, (self.members, self.owners)).sum(0)
        return jnp.where((base > _FORBIDDEN).all(0), totals, -jnp.inf)

    def sweep(self, values: Values, states: Array, uniforms: Array, power: Any = 1.0) -> Array:
        """A Gibbs update of every element, under the weights raised to `power`."""

        def update(states: Array, colour: Any) -> tuple[Array, None]:
            log_odds = self.log_odds(values, states, self.terms(values, states), *colour)
            return self._shifted(states, draw(power * log_odds, uniforms)), None

        return lax.scan(update, states, (self.members, self.owners))[0]

    def _shifted(self, states: Array, shifts: Array) -> Array:
        moved, spans = states + shifts, self.spans[:, None]
        return jnp.where(shifts >= spans, states, moved - spans * (moved >= self.lows[:, None] + spans))
