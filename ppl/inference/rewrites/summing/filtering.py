"""The distribution of each element of a site in a scan, given the terms up to its own step.

The forward pass holds a joint table over a few slots. A variable takes a slot at its own step, and is summed
out when a later one needs that slot, which is after the last term that reads it.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core.grouping import components, rank_within, ranks_of
from ppl.inference.rewrites.summing.planning import Plan
from ppl.inference.rewrites.summing.sums import Sum
from ppl.inference.rewrites.summing.tables import Layout, Rows
from ppl.inference.rewrites.summing.variables import MOST_CASES, MOST_ENTRIES, too_large
from ppl.inference.rewrites.summing.weights import log_total
from ppl.program import Node
from ppl.program.elements import NONE


class Filtering:
    """The forward pass for the site `name`. Sites and terms outside its scan count from the start."""

    def __init__(self, total: Sum, name: str) -> None:
        self.total, self.name = total, name
        self.plan = Plan.start(total.variables.sizes, total.scopes)
        self.scan = _scans(total.program.nodes[name])
        self.times = np.full(len(self.plan.sizes), NONE)
        self.owners = np.zeros(len(self.plan.sizes), int)
        for number, (other, own) in enumerate(total.variables.numbers.items()):
            self.times[own.ravel()] = self._steps(total.program.nodes[other], own.size)
            self.owners[own] = number
        self.times[NONE] = NONE
        self.row_times = [
            np.maximum(self._steps(terms.node, len(scopes)), self.times[scopes].max(1, initial=0))
            for terms, scopes in zip(total.terms, total.scopes, strict=True)
        ]
        self._sum_out_what_keeps_to_one_step()
        self._lay_out()

    def probabilities(self, tables: Sequence[Any]) -> Any:
        """Of shape (codes, *the site's shape). It means nothing for an element that was seen."""
        layout, columns = self.layout, range(len(self.layout.shape))
        parts = layout.parts(self.plan.extended(tables)) + layout.masks(self.plan.sizes, columns)

        def advance(belief: Any, inputs: tuple[Any, Any]) -> tuple[Any, Any]:
            table, taken = inputs
            for slot in columns:
                freed = jnp.expand_dims(log_total(jnp.moveaxis(belief, slot, 0)), slot)
                belief = jnp.where(taken[slot], freed, belief)
            belief += table
            return (belief - belief.max(),) * 2

        steps = jnp.moveaxis(layout.total(parts), -1, 0), self.taken
        weights = jnp.exp(jax.lax.scan(advance, jnp.zeros(layout.shape), steps)[1])
        own, size = self.total.variables.numbers[self.name], self.total.variables.size_of(self.name)
        found = jnp.ones((*own.shape, size))
        for slot in np.unique(self.slots[own[own != NONE]]):
            marginal = weights.sum([axis + 1 for axis in columns if axis != slot])
            found = jnp.where((self.slots[own] == slot)[..., None], marginal[self.turns[own]], found)
        return jnp.moveaxis(found / found.sum(-1, keepdims=True), -1, 0)

    def _steps(self, node: Node, count: int) -> np.ndarray:
        """The step of each of a site's `count` elements or terms."""
        if _scans(node) != self.scan or not count:
            return np.full(count, NONE)
        return np.arange(count) // (count // math.prod(node.site.time_shape))

    def _when(self, rows: Rows) -> np.ndarray:
        return self.row_times[rows.source][rows.positions]

    def _sum_out_what_keeps_to_one_step(self) -> None:
        for name, own in reversed(self.total.variables.numbers.items()):
            step = None if name == self.name or not own.size else self.plan.side_by_side(own[own != NONE])
            if step is None or not step.fits:
                continue
            latest = np.zeros(len(step.outer), int)
            for rows, targets in step.layout.arrivals:
                np.maximum.at(latest, targets, self._when(rows))
            if all((self._when(rows) == latest[targets]).all() for rows, targets in step.layout.arrivals):
                self.plan.take(step)
                self.row_times.append(latest)

    def _lay_out(self) -> None:
        """Give each variable a turn and a slot. Unconnected parts follow one another."""
        plan, numbers = self.plan, self.total.variables.numbers
        part = components(len(plan.sizes), [rows.scopes for rows in plan.left])
        wanted = np.isin(part, part[numbers[self.name]]) & (np.arange(len(part)) < len(part) - 1)
        variables, terms = np.flatnonzero(wanted), plan.touching(wanted)
        parts = [part[variables], *(part[rows.scopes.max(1)] for rows in terms)]
        times = [self.times[variables], *map(self._when, terms)]
        ends = np.cumsum([len(each) for each in parts])
        turns, *targets = np.split(ranks_of(np.concatenate(parts), np.concatenate(times)), ends[:-1])
        self.turns, self.slots, last_read = np.zeros((3, len(part)), int)
        self.turns[variables] = turns
        for rows, target in zip(terms, targets, strict=True):
            np.maximum.at(last_read, rows.scopes, target[:, None])
        owners, periods = self.owners[variables], np.ones(len(numbers), int)
        in_scan = self.times[variables] != NONE
        np.maximum.at(periods, owners[in_scan], (last_read[variables] - turns + 1)[in_scan])
        self.slots[variables] = slots = ranks_of(
            owners, rank_within(ranks_of(owners, turns), variables), turns % periods[owners]
        )
        slot_owners = [list(numbers)[owner] for owner in owners[np.unique(slots, return_index=True)[1]]]
        shape = tuple(map(self.total.variables.size_of, slot_owners))
        count = max(int(each.max()) for each in (turns, *targets)) + 1
        if len(shape) > 30 or math.prod(shape) > min(MOST_CASES, MOST_ENTRIES // count):
            raise too_large(
                f"The filter of {self.name!r} holds", Counter(slot_owners), math.prod(shape), count
            )
        arriving = np.full((count, len(shape)), NONE)
        arriving[turns, slots] = variables
        self.taken = arriving != NONE
        since = np.maximum.accumulate(self.taken * np.arange(count)[:, None])
        self.layout = Layout(
            np.take_along_axis(arriving, since, 0), shape, list(zip(terms, targets, strict=True))
        )


def _scans(node: Node) -> list[tuple[str, int]]:
    return [(frame.name, frame.size) for frame in node.site.frames if frame.dim is None]
