"""Blocks of variables that are drawn together, by exact elimination given the rest."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from heapq import heapify, heappop, heappush

import numpy as np

from ppl.core.factors import Factor, FactorGraph
from ppl.core.grouping import edges
from ppl.graphs.elimination import find_elimination
from ppl.inference.exact import assignments
from ppl.inference.exact.planner import Planner
from ppl.inference.exact.structure import Structure
from ppl.inference.messages.field import Field, Stack

_MOST_BLOCKED = 4096  # variables, each of which costs a block some calls of its own
_MOST_FACTORS = 2**16
_TIGHT = math.log(100)  # the range of log weights from which a factor ties its variables
_LARGEST_TABLE = 2**7  # for one chain
_MOST_BLOCKS = 6
_MOST_STEPS = 100  # from the middle of a neighbourhood


class Block:
    """`rows` is the number of chains that are redrawn at a time."""

    def __init__(self, field: Field, members: np.ndarray, rows: int) -> None:
        is_member = np.isin(np.arange(len(field)), members)
        stacks = field.select(lambda stack: is_member[stack.scopes].any(0))
        self.members, self.variables = members, np.union1d(members, field.involved(stacks))
        local = [stack._replace(scopes=np.searchsorted(self.variables, stack.scopes)) for stack in stacks]
        factors = [factor for stack in local for factor in stack.factors()]
        for at, variable in zip(np.flatnonzero(is_member[self.variables]).tolist(), members, strict=True):
            factors.append(Factor((at,), field.unary[field.cells(variable, field.sizes[variable])], log=True))
        blanket = tuple(np.flatnonzero(~is_member[self.variables]).tolist())
        self.planner = Planner(Structure(FactorGraph(field.sizes[self.variables].tolist(), factors)), blanket)
        self.retrace = assignments.plan_redraw(self.planner, rows)

    def apply(self, codes: np.ndarray, generator: np.random.Generator) -> None:
        own = codes[self.variables]
        assignments.redraw(self.planner, self.retrace, own, generator)
        codes[self.variables] = own


def is_narrow(field: Field, stacks: Sequence[Stack], most_entries: int) -> bool:
    """Whether the variables of some factors can be eliminated with so many table entries."""
    if _is_large(field, stacks):
        return False
    order = find_elimination(_scopes(stacks), field.sizes.tolist(), ceiling=64 * most_entries)
    return order.cost <= most_entries


def cover_ties(field: Field) -> list[np.ndarray]:
    """The members of a few narrow blocks, chosen so that each tight factor lies wholly in one if it can."""
    ties = field.select(lambda stack: stack.each(np.ptp) > _TIGHT)
    if _is_large(field, ties):
        return []
    tied = field.involved(ties)
    is_tied, among = np.isin(np.arange(len(field)), tied), set(tied.tolist())
    touching = field.select(lambda stack: is_tied[stack.scopes].sum(0) > 1)
    scopes, sizes = [among.intersection(scope) for scope in _scopes(touching)], field.sizes.tolist()
    blocks: list[set[int]] = []
    owed, generator = _scopes(ties), np.random.default_rng(0)
    while owed and len(blocks) < _MOST_BLOCKS:
        worth = generator.random(len(field))
        for variable, count in Counter(variable for scope in owed for variable in scope).items():
            worth[variable] += count * bool(blocks)
        blocks.append(_narrow_part(scopes, sizes, worth.tolist()))
        owed = [scope for scope in owed if not blocks[-1].issuperset(scope)]
    return [np.array(sorted(block)) for block in blocks]


def _is_large(field: Field, stacks: Sequence[Stack]) -> bool:
    return len(field.involved(stacks)) > _MOST_BLOCKED or sum(each.length for each in stacks) > _MOST_FACTORS


def _scopes(stacks: Sequence[Stack]) -> list[list[int]]:
    return [scope for stack in stacks for scope in stack.scopes.T.tolist()]


def _narrow_part(scopes: Sequence[Collection[int]], sizes: Sequence[int], worth: Sequence[float]) -> set[int]:
    """Eliminate the cheapest variable while that is cheap, and else leave out one of its neighbours."""
    adjacent: dict[int, set[int]] = defaultdict(set)  # each variable is among its own
    for scope in scopes:
        for variable in scope:
            adjacent[variable].update(scope)
    most = max(_LARGEST_TABLE, max(sizes) ** 2)

    def entries(variable: int) -> int:
        return math.prod(sizes[other] for other in adjacent[variable])

    heap, members = [(entries(variable), variable) for variable in adjacent], set()
    heapify(heap)
    while adjacent:
        size, variable = heappop(heap)
        if variable not in adjacent or size != entries(variable):
            continue
        if size <= most:
            members.add(variable)
        else:
            variable = max(adjacent[variable], key=lambda other: len(adjacent[other]) / (1 + worth[other]))
        neighbours = adjacent.pop(variable) - {variable}
        for other in neighbours:
            adjacent[other] |= neighbours if variable in members else set()
            adjacent[other].remove(variable)
            heappush(heap, (entries(other), other))
    return members


def is_hopeless(field: Field, most_entries: int) -> bool:
    """Whether even one neighbourhood is too wide to eliminate, which is quick to see in any graph."""
    field, _ = field.without_barren()
    one, other = edges(field.scopes, len(field))
    is_near = np.zeros(len(field), bool)
    is_near[one[len(one) // 2 :][:1]] = True
    for _ in range(_MOST_STEPS):
        fresh = np.unique(other[is_near[one] & ~is_near[other]])
        is_near[fresh[: _MOST_BLOCKED - is_near.sum()]] = True
        if not len(fresh) or is_near.sum() == _MOST_BLOCKED:
            break
    scopes = _scopes(field.select(lambda stack: is_near[stack.scopes].all(0)))
    return find_elimination(scopes, field.sizes.tolist(), runs=0, ceiling=most_entries).cost > most_entries
