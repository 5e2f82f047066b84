import math
import random
from itertools import combinations

import networkx as nx
import pytest

from ppl.graphs.elimination import clique_tree, eliminate, find_elimination


def random_scopes(seed):
    generator = random.Random(seed)
    sizes = [generator.randint(1, 4) for _ in range(14)]
    scopes = [generator.sample(range(14), generator.randint(1, 3)) for _ in range(16)]
    return scopes, sizes


def grid(side):
    return [(side * a + b, side * c + d) for (a, b), (c, d) in nx.grid_2d_graph(side, side).edges]


@pytest.mark.parametrize("seed", range(20))
def test_each_step_takes_the_least_weighted_fill(seed):
    scopes, sizes = random_scopes(seed)
    graph = nx.Graph([pair for scope in scopes for pair in combinations(scope, 2)])
    graph.add_nodes_from(variable for scope in scopes for variable in scope)

    def fill(variable):
        pairs = combinations(graph[variable], 2)
        return sum(sizes[a] * sizes[b] for a, b in pairs if not graph.has_edge(a, b))

    found = find_elimination(scopes, sizes, runs=0)
    for variable, others in zip(found.order, found.neighbours, strict=True):
        assert fill(variable) == min(map(fill, graph))
        assert set(others) == set(graph[variable])
        graph.add_edges_from(combinations(others, 2))
        graph.remove_node(variable)
    assert not graph
    assert eliminate(scopes, sizes, found.order) == found


@pytest.mark.parametrize("seed", range(20))
def test_any_order_gives_a_junction_tree(seed):
    scopes, sizes = random_scopes(seed)
    order = sorted({variable for scope in scopes for variable in scope})
    random.Random(seed).shuffle(order)
    cliques, parents = clique_tree(eliminate(scopes, sizes, order))
    tree = nx.empty_graph(len(cliques))
    tree.add_edges_from((child, parent) for child, parent in enumerate(parents) if parent is not None)
    assert nx.is_forest(tree)
    assert all(any(set(scope) <= clique for clique in cliques) for scope in scopes)
    assert not any(a <= b or b <= a for a, b in combinations(cliques, 2))
    for variable in order:
        assert nx.is_connected(tree.subgraph(at for at, clique in enumerate(cliques) if variable in clique))


def test_constrained_variables_come_last():
    assert set(find_elimination(grid(4), [2] * 16, last={0, 5, 15}).order[-3:]) == {0, 5, 15}


@pytest.mark.parametrize("first", [lambda at: at, lambda at: 0], ids=["chain", "star"])
def test_large_trees_have_width_one(first):
    found = find_elimination([(first(at), at + 1) for at in range(30_000)], [2] * 30_001)
    assert len(found.order) == 30_001
    assert max(map(len, found.neighbours)) == 1


def test_a_dear_order_is_searched_harder_and_repeatably():
    scopes, sizes = grid(9), [5] * 81
    searched = find_elimination(scopes, sizes, runs=100)
    assert searched.cost < find_elimination(scopes, sizes, runs=0).cost
    assert searched == find_elimination(scopes, sizes, runs=100)


def test_a_hopeless_order_is_abandoned():
    assert find_elimination(grid(30), [2] * 900, ceiling=2**20).cost == math.inf
