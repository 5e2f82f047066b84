"""Choosing the steps that eliminate every variable. Nothing here looks at the numbers in a table.

Whole sites go at once where they can, so that the plan does not grow with the rows of a plate or the steps
of a scan. Where elements interact otherwise, they go in rounds, each of many that share no term.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import TooLarge
from ppl.core.grouping import (
    apart,
    components,
    distinct_rows,
    edges,
    packed,
    rank_within,
    ranks_of,
)
from ppl.inference.rewrites.summing.steps import AlongChains, SideBySide, Step
from ppl.inference.rewrites.summing.tables import Layout, Rows
from ppl.inference.rewrites.summing.variables import MOST_ENTRIES, Variables, too_large
from ppl.program.elements import NONE

_MOST_COLUMNS = 30
_MOST_ROUNDS = 400
_DEAR = 64  # times the entries of the tables themselves, above which a plan in rounds is tried too

Arrivals = list[tuple[Rows, np.ndarray]]


@dataclass
class Plan:
    """Each step's result is one more batch of tables. `left` holds the rows that no step has taken."""

    sizes: np.ndarray
    left: list[Rows]
    sources: int
    steps: list[Step] = field(default_factory=list)

    @classmethod
    def start(cls, sizes: np.ndarray, scopes: Sequence[np.ndarray]) -> "Plan":
        return cls(sizes, [Rows(i, np.arange(len(each)), each) for i, each in enumerate(scopes)], len(scopes))

    @property
    def entries(self) -> int:
        return sum(step.entries for step in self.steps)

    def take(self, step: Step) -> None:
        gone = self.marked(step.own)
        kept = ((rows, ~gone[rows.scopes].any(1)) for rows in self.left)
        self.left = [rows.where(keep) for rows, keep in kept if keep.any()]
        self.left.append(Rows(self.sources + len(self.steps), np.arange(len(step.outer)), step.outer))
        self.steps.append(step)

    def marked(self, variables: np.ndarray) -> np.ndarray:
        """Whether each variable is among these. `NONE` never is."""
        marks = np.zeros(len(self.sizes), bool)
        marks[variables] = True
        marks[NONE] = False
        return marks

    def extended(self, tables: Sequence[Any], maximise: bool = False, stop: int | None = None) -> list[Any]:
        """The given batches of log weights, then those that the steps leave."""
        tables = list(tables)
        for step in self.steps[:stop]:
            tables.append(step.eliminate(tables, maximise))
        return tables

    def total(self, tables: Sequence[Any], maximise: bool = False) -> Array:
        """The log of the weight of all cases, or of the heaviest, given the batches of log weights."""
        tables = self.extended(tables, maximise)
        firsts = (rows.of(tables)[(0,) * rows.scopes.shape[1]] for rows in self.left)
        return sum((jnp.sum(each) for each in firsts), jnp.zeros(()))

    def choose(self, tables: Sequence[Any], key: Array | None) -> Array:
        """A code for each variable: a joint draw, or with no key the heaviest case."""
        tables = self.extended(tables, maximise=key is None, stop=-1)
        codes = jnp.zeros(len(self.sizes), int)
        for number, step in reversed(list(enumerate(self.steps))):
            own_key = key if key is None or len(self.steps) == 1 else jax.random.fold_in(key, number)
            chosen, own = step.choose(tables, codes, own_key).ravel(), step.own.ravel()
            if (np.diff(own) == 1).all() and own[0] != NONE:
                codes = jax.lax.dynamic_update_slice(codes, chosen.astype(int), (own[0],))
            else:  # where there is no variable, the code is zero
                codes = codes.at[own].set(chosen)
        return codes

    def side_by_side(self, variables: np.ndarray) -> Step | None:
        """The step that takes these variables, if no two of them share a term."""
        position = np.full(len(self.sizes), NONE)
        position[variables] = np.arange(len(variables))
        touching = self.touching(position != NONE)
        if any(((position[rows.scopes] != NONE).sum(1) > 1).any() for rows in touching):
            return None
        arrivals = [(rows, position[rows.scopes].max(1)) for rows in touching]
        if (outer := _neighbours(arrivals, position == NONE, len(variables))) is None:
            return None
        scopes = np.column_stack([outer, variables])
        return SideBySide(Layout(scopes, self._shape(scopes), arrivals), outer, 1, self.sizes)

    def along_chains(self, variables: np.ndarray, times: np.ndarray) -> Step | None:
        """The step that takes these variables in order of time. Longer lags widen the state."""
        inside = self.marked(variables)
        touching = self.touching(inside)
        inner = [np.where(inside[rows.scopes], rows.scopes, NONE) for rows in touching]
        part = self._spread(variables, ranks_of(components(len(inside), inner)[variables]))
        arrivals = [(rows, part[own].max(1)) for rows, own in zip(touching, inner, strict=True)]
        if (around := _neighbours(arrivals, ~inside, part.max() + 1)) is None:
            return None
        outer, chain_of_part = distinct_rows(around)  # parts with the same neighbours are joined end to end
        parts = part[variables]
        chains = chain_of_part[parts]
        turn = self._spread(variables, rank_within(parts, times))
        lag = max((_span(turn[own]) for own in inner), default=1) or 1
        moves = rank_within(chains, ranks_of(parts, turn[variables] // lag))
        length = int(moves.max()) + 1
        row = self._spread(variables, chains * length + moves)
        if len(outer) * length > MOST_ENTRIES // 4:
            return None
        if (states := packed(row[variables], variables, len(outer) * length, _MOST_COLUMNS // 2)) is None:
            return None
        before = np.roll(states, 1, axis=0)
        before[::length] = NONE
        layout = Layout(
            np.hstack([outer.repeat(length, 0), before, states]),
            self._shape(outer) + 2 * self._shape(states),
            [(rows, row[own].max(1)) for rows, own in zip(touching, inner, strict=True)],
        )
        return AlongChains(layout, outer, states.shape[1], self.sizes)

    def touching(self, marks: np.ndarray) -> list[Rows]:
        """The rows left that mention a marked variable."""
        hits = ((rows, marks[rows.scopes].any(1)) for rows in self.left)
        return [rows.where(hit) for rows, hit in hits if hit.any()]

    def _shape(self, scopes: np.ndarray) -> tuple[int, ...]:
        return tuple(self.sizes[scopes].max(0).tolist())

    def _spread(self, variables: np.ndarray, given: np.ndarray) -> np.ndarray:
        whole = np.full(len(self.sizes), NONE)
        whole[variables] = given
        return whole


def plan_elimination(variables: Variables, scopes: Sequence[np.ndarray]) -> Plan:
    """A cheap plan for tables with these scopes. Raises `TooLarge` if none is found."""
    by_sites = _by_sites(Plan.start(variables.sizes, scopes), variables)
    given = sum(variables.sizes[each].prod(1, dtype=float).sum() for each in scopes)
    try:
        plans = [_in_rounds(by_sites, variables)]
    except TooLarge:
        if not by_sites.steps:
            raise
        return _in_rounds(Plan.start(variables.sizes, scopes), variables)
    if plans[0].entries > max(_DEAR * given, 2**16):
        try:
            plans.append(_in_rounds(Plan.start(variables.sizes, scopes), variables))
        except TooLarge:
            return plans[0]
    return min(plans, key=lambda plan: plan.entries)


class _Move(NamedTuple):
    sites: tuple[str, ...]
    along_chains: bool = False


def _by_sites(plan: Plan, variables: Variables) -> Plan:
    """Take the cheapest site, or the cheapest set of sites along one axis, for as long as any fits."""
    waiting = {name: own[own != NONE] for name, own in variables.numbers.items() if own.size}
    owners, starts = list(waiting), [own[0] for own in waiting.values()]
    offers: dict[_Move, Step | None] = {}
    while waiting:
        for name, own in waiting.items():
            if _Move((name,)) not in offers:
                offers[_Move((name,))] = plan.side_by_side(own)
        for names in _in_step(variables, waiting):
            if _Move(names, True) not in offers and any(offers[_Move((name,))] is None for name in names):
                together = np.concatenate([waiting[name] for name in names])
                times = np.concatenate([_times(variables, name) for name in names])
                offers[_Move(names, True)] = plan.along_chains(together, times)
        fitting = [(move, step) for move, step in offers.items() if step is not None and step.fits]
        if not fitting:
            break
        move, step = min(fitting, key=lambda offer: offer[1].entries)
        plan.take(step)
        near = np.unique(np.searchsorted(starts, step.outer[step.outer != NONE], "right") - 1)
        changed = {*move.sites, *(owners[position] for position in near)}
        offers = {other: offer for other, offer in offers.items() if changed.isdisjoint(other.sites)}
        waiting = {name: own for name, own in waiting.items() if name not in move.sites}
    return plan


def _in_step(variables: Variables, names: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """The sites that may share a chain: their scans, or else their last axes, have the same length."""
    groups = defaultdict(list)
    for name in names:
        node = variables.program.nodes[name]
        if node.shape:
            groups[node.site.time_shape or node.shape[-1]].append(name)
    return list(map(tuple, groups.values()))


def _times(variables: Variables, name: str) -> np.ndarray:
    node = variables.program.nodes[name]
    positions, steps = np.flatnonzero(variables.numbers[name] != NONE), node.site.time_shape
    return positions // (node.value.size // math.prod(steps)) if steps else positions % node.shape[-1]


def _in_rounds(plan: Plan, variables: Variables) -> Plan:
    """Finish the plan. Each round takes variables with the smallest tables, no two of them neighbours."""
    count = len(plan.sizes)
    waiting = plan.marked(np.arange(count))
    for taken in plan.steps:
        waiting[taken.own] = False
    lottery = np.random.default_rng(0).permutation(count)
    for done in range(_MOST_ROUNDS + 1):
        if not waiting.any():
            break
        one, other = edges([rows.scopes for rows in plan.left], count)
        width = np.bincount(one, np.log2(plan.sizes[other]), count)
        cheapest = int(np.where(waiting, width, np.inf).argmin())
        size = plan.sizes[cheapest]
        # Allowing two neighbours halves a chain in each round, where peeling its ends would take many.
        open_ = waiting & (plan.sizes == size) & (width <= max(width[cheapest], 2 * np.log2(size)) + 1e-9)
        step = plan.side_by_side(apart(open_, one, other, lottery))
        if step is None or not step.fits:
            step = plan.side_by_side(np.array([cheapest]))
        if step is None or not step.fits or done == _MOST_ROUNDS:
            clique = [cheapest, *other[one == cheapest]]
            counts = {name: int(np.isin(own, clique).sum()) for name, own in variables.numbers.items()}
            raise too_large(
                "The terms of this model tie",
                {name: count for name, count in counts.items() if count},
                math.prod(plan.sizes[clique].tolist()),
                int(waiting.sum()),
            )
        plan.take(step)
        waiting[step.own] = False
    return plan


def _neighbours(arrivals: Arrivals, outside: np.ndarray, count: int) -> np.ndarray | None:
    """For each target, the variables outside that its rows mention."""
    pairs = [np.empty((2, 0), int)]
    for rows, targets in arrivals:
        row, column = np.nonzero(outside[rows.scopes] & (rows.scopes != NONE))
        pairs.append(np.stack([targets[row], rows.scopes[row, column]]))
    targets, items = np.hstack(pairs)
    return packed(targets, items, count, _MOST_COLUMNS)


def _span(turns: np.ndarray) -> int:
    """The most by which the turns in one row differ."""
    latest = turns.max(1, keepdims=True)
    return int(np.where(turns == NONE, 0, latest - turns).max())
