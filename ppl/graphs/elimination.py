"""Elimination orders, and the tree of cliques that an order induces.

Variables are numbers, and the graph is given by `scopes`: the variables of each are joined pairwise.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import combinations
from typing import NamedTuple

Sizes = Sequence[int] | Mapping[int, int]

# Scoring one pair of neighbours takes about as long as computing this many table entries.
_ENTRIES_PER_PAIR = 600
_MOST_ATTEMPTS = 48
_MOST_EFFORT = 4 * 10**9  # a second or two
_HOPELESS = 10**14  # no search brings such a cost within reach


class Elimination(NamedTuple):
    """An order, and the neighbours that each variable still has when its turn comes."""

    order: list[int]
    neighbours: list[Collection[int]]
    cost: float  # the entries of all the tables met on the way; infinite if the order was abandoned


class CliqueTree(NamedTuple):
    """Maximal cliques, and for each its parent's position. Every connected part has a root, with None."""

    cliques: list[frozenset[int]]
    parents: list[int | None]


def eliminate(scopes: Iterable[Collection[int]], sizes: Sizes, order: Iterable[int]) -> Elimination:
    """Follow a given order, which must hold every variable of `scopes`."""
    order = list(order)
    turn = {variable: position for position, variable in enumerate(order)}
    neighbours: list[set[int]] = [set() for _ in order]
    for scope in scopes:
        if scope:
            neighbours[min(map(turn.__getitem__, scope))].update(scope)
    cost = 0
    for variable, others in zip(order, neighbours, strict=True):
        others.discard(variable)
        cost += sizes[variable] * math.prod(sizes[other] for other in others)
        if others:
            neighbours[min(map(turn.__getitem__, others))].update(others)
    return Elimination(order, list(neighbours), cost)


def find_elimination(
    scopes: Iterable[Collection[int]],
    sizes: Sizes,
    *,
    last: Collection[int] = (),
    runs: float = 1,
    ceiling: float = math.inf,
) -> Elimination:
    """A cheap order for the variables of `scopes`, in which those of `last` follow all the others.

    Weighted min-fill comes first. Seeded variations follow for as long as the search is cheaper than `runs`
    passes over the best order's tables. An order is abandoned once its cost passes `ceiling`.
    """
    distinct = list(dict.fromkeys(map(frozenset, scopes)))
    last = frozenset(last)
    variables = sorted(frozenset().union(*distinct))
    weighted = {variable: sizes[variable] for variable in variables}
    best = _min_fill(distinct, weighted, weighted, last, dict.fromkeys(variables, 1.0), ceiling)
    effort = _ENTRIES_PER_PAIR * sum((len(others) + 4) ** 2 for others in best.neighbours)
    for attempt in range(1, _MOST_ATTEMPTS if best.cost < _HOPELESS else 0):
        if attempt * effort >= min(best.cost * runs, _MOST_EFFORT):
            break
        from random import Random

        generator = Random(attempt)
        noise = {variable: 1 + generator.random() * (attempt % 3 + 1) / 2 for variable in variables}
        weights = dict.fromkeys(variables, 1) if attempt % 2 else weighted
        other = _min_fill(distinct, weighted, weights, last, noise, best.cost)
        if other.cost < best.cost:
            best = other
    return best


def clique_tree(elimination: Elimination) -> CliqueTree:
    """The junction tree of an order. A separator is a clique's intersection with its parent."""
    turn = {variable: position for position, variable in enumerate(elimination.order)}
    cliques: list[frozenset[int]] = []
    parents: list[int | None] = []
    arriving: dict[int, list[tuple[int, int]]] = defaultdict(list)  # cliques, with their separators' lengths
    for variable, others in zip(elimination.order, elimination.neighbours, strict=True):
        children = arriving.pop(variable, [])
        home = next((child for child, length in children if length == len(others) + 1), len(cliques))
        if home == len(cliques):
            cliques.append(frozenset([variable, *others]))
            parents.append(None)
        for child, _ in children:
            if child != home:
                parents[child] = home
        if others:
            arriving[min(others, key=turn.__getitem__)].append((home, len(others)))
    return CliqueTree(cliques, parents)


def _min_fill(
    scopes: Iterable[Collection[int]],
    sizes: Mapping[int, int],
    weights: Mapping[int, int],
    last: Collection[int],
    noise: Mapping[int, float],
    ceiling: float,
) -> Elimination:
    """Always take the variable whose missing edges weigh least, an edge weighing the product of its ends.

    Scores are adjusted edge by edge, never recounted, so a variable with many neighbours costs no more.
    """
    adjacent: dict[int, set[int]] = {variable: set() for variable in sizes}
    fill = dict.fromkeys(sizes, 0)
    around = dict.fromkeys(sizes, 0)  # the total weight of a variable's neighbours

    def join(a: int, b: int) -> set[int]:
        common = adjacent[a] & adjacent[b]
        weight_a, weight_b, shared = weights[a], weights[b], 0
        for other in common:
            fill[other] -= weight_a * weight_b
            shared += weights[other]
        fill[a] += weight_b * (around[a] - shared)
        fill[b] += weight_a * (around[b] - shared)
        around[a] += weight_b
        around[b] += weight_a
        adjacent[a].add(b)
        adjacent[b].add(a)
        return common

    def score(variable: int) -> tuple[bool, float, float, int]:
        jitter = noise[variable]
        return variable in last, fill[variable] * jitter, around[variable] * jitter, variable

    for scope in scopes:
        for a, b in combinations(scope, 2):
            if b not in adjacent[a]:
                join(a, b)
    scores = {variable: score(variable) for variable in sizes}
    heap = list(scores.values())
    heapify(heap)
    order: list[int] = []
    neighbours: list[Collection[int]] = []
    cost = 0
    while scores:
        entry = heappop(heap)
        variable = entry[-1]
        if scores.get(variable) is not entry:
            continue
        others = adjacent[variable]
        cost += sizes[variable] * math.prod(map(sizes.__getitem__, others))
        if cost > ceiling:
            return Elimination(order, neighbours, math.inf)
        changed = set(others)
        if fill[variable]:
            for a in others:
                for b in others - adjacent[a]:
                    if a != b:
                        changed |= join(a, b)
            changed.discard(variable)
        weight = weights[variable]
        for other in others:
            around[other] -= weight
            fill[other] -= weight * (around[other] - around[variable] + weights[other])
            adjacent[other].remove(variable)
        for other in changed:
            scores[other] = score(other)
            heappush(heap, scores[other])
        del scores[variable]
        order.append(variable)
        neighbours.append(others)
    return Elimination(order, neighbours, cost)
