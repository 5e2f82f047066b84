"""Gibbs updates for discrete sites that have no tables, by trying a few values in their Markov blankets."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.factors import NONE
from ppl.core.grouping import colour_graph
from ppl.inference.messages.field import BARRED
from ppl.inference.rewrites.summing.terms import summands
from ppl.program import Node, Program
from ppl.program.elements import element_reads, joined
from ppl.program.ir import Value

WINDOW = 8  # candidates for an element whose range is long
_MOST_LISTED = 16, 256  # values of a range that are all tried: for each element, or for the site in all


class Noise(NamedTuple):
    """For each element: its window's spacing, its own place in that window, and a uniform number.

    The place is uniform, so each candidate would have proposed the same window, and no move is refused.
    """

    strides: Any
    places: Any
    levels: Any


class _Terms(NamedTuple):
    array: Value
    gaps: Any  # which of them count for nothing
    slots: np.ndarray | None  # the site's elements that each reads; None if each reads them all


class _Site(NamedTuple):
    node: Node
    own: slice  # its unseen elements among all
    listed: range | None
    colours: np.ndarray
    terms: list[_Terms]


class Counts:
    """The unseen elements of some discrete sites, as one vector of integers."""

    def __init__(self, program: Program, nodes: Sequence[Node], names: Sequence[str]) -> None:
        self.program, self.sites, self.length = program, [], 0
        self._numbers: dict[str, np.ndarray] = {}
        self._unknown = {node.name for node in program.unknowns(names)}
        for node in nodes:
            is_unseen = np.ones(node.shape, bool) if node.missing is None else node.missing
            count, span = int(is_unseen.sum()), node.span
            self._numbers[node.name] = numbers = np.full(node.shape, NONE)
            numbers[is_unseen] = np.arange(count)
            terms = [each for name in names for each in self._terms(program.nodes[name], node.name, numbers)]
            slots = [each.slots for each in terms if each.slots is not None]
            colours = colour_graph(count, slots) if len(slots) == len(terms) else np.arange(count)
            is_short = span is not None and len(span) <= max(
                _MOST_LISTED[0], _MOST_LISTED[1] // max(count, 1)
            )
            own = slice(self.length, self.length + count)
            self.sites += [_Site(node, own, span if is_short else None, colours, terms)] * bool(count)
            self.length += count

    def values(self, vector: Any) -> dict[str, Any]:
        """The sites' values, for vectors along a last axis."""
        return {site.node.name: self._value(site, vector[..., site.own]) for site in self.sites}

    def scattered(self, generator: np.random.Generator) -> np.ndarray:
        """Anywhere in a fixed range, and otherwise small."""
        vector = generator.integers(WINDOW, size=self.length)
        for site in self.sites:
            if span := site.node.span:
                vector[site.own] = generator.integers(span.start, span.stop, len(site.colours))
        return vector

    def update(self, continuous: Mapping[str, Any], vector: Array, noise: Noise) -> Array:
        for site in self.sites:
            others = {**continuous, **self.values(vector)}
            own = self._update(site, others, vector[site.own], Noise(*(each[site.own] for each in noise)))
            vector = vector.at[site.own].set(own)
        return vector

    def _update(self, site: _Site, values: Mapping[str, Any], start: Array, noise: Noise) -> Array:
        if site.listed is None:
            candidates = start + noise.strides * (jnp.arange(WINDOW)[:, None] - noise.places)
        else:
            candidates = jnp.broadcast_to(np.array(site.listed)[:, None], (len(site.listed), len(start)))

        def redraw(colour: Any, own: Array) -> Array:
            moves = jnp.asarray(site.colours) == colour
            logs = jax.vmap(lambda tried: self._blankets(site, values, jnp.where(moves, tried, own)))(
                candidates
            )
            weights = jnp.exp(logs - logs.max(0))
            sums = jnp.tril(jnp.ones((len(weights),) * 2))[..., None] * weights  # a cumsum would be a call
            chosen = (sums.sum(1)[:-1] <= noise.levels * weights.sum(0)).sum(0)
            return jnp.where(moves, jnp.take_along_axis(candidates, chosen[None], 0)[0], own)

        count = int(site.colours.max()) + 1
        return redraw(0, start) if count == 1 else lax.fori_loop(0, count, redraw, start)

    def _blankets(self, site: _Site, values: Mapping[str, Any], own: Array) -> Array:
        """For each element, the total of the terms that read it."""
        values = {**values, site.node.name: self._value(site, own)}
        totals = jnp.zeros(len(own) + 1)
        arrays = self.program.evaluate(values, [each.array for each in site.terms])
        for (_, gaps, slots), array in zip(site.terms, arrays, strict=True):
            terms = jnp.where(gaps, 0.0, jnp.where(jnp.isfinite(array), array, BARRED)).ravel()
            if slots is None:
                totals += terms.sum()
            elif np.array_equal(slots, np.arange(len(own))[:, None]):
                totals += jnp.append(terms, 0.0)
            else:
                totals = totals.at[slots].add(terms[:, None])
        return totals[:-1]

    def _value(self, site: _Site, own: Any) -> Any:
        node, where = site.node, own.__array_namespace__().where
        if node.missing is None:
            return own.reshape(own.shape[:-1] + node.shape).astype(node.value.dtype)
        value = where(node.missing, own[..., self._numbers[node.name]], node.known_value)
        return value.astype(node.value.dtype)

    def _terms(self, node: Node, name: str, numbers: np.ndarray) -> list[_Terms]:
        """The terms of `node` that read the site `name`."""
        inputs, found = self.program.inputs_of(node), []
        if node.log_prob is None or name not in inputs:
            return []
        drops_gaps = node.missing is not None and node.name not in self._unknown
        for part in summands(node, drops_gaps):
            array = part.array if part.array is node.log_prob else part.scaled()
            reads = element_reads(self.program.block(inputs, [array]), inputs, {name: numbers})
            whole, slots = joined(reads, array.shape)
            if whole or slots is not None:
                slots = None if whole or slots is None else slots.reshape(array.size, slots.shape[-1])
                found.append(_Terms(array, node.gaps if drops_gaps else False, slots))
        return found
