import pickle
from itertools import combinations, permutations, product

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl
from ppl import Graph

SPRINKLER = Graph("C -> S -> W; C -> R -> W")


@st.composite
def graphs(draw, arrows=("->",), size=5):
    pairs = list(combinations(draw(st.permutations("abcdefgh"[:size])), 2))
    edges = {arrow: draw(st.lists(st.sampled_from(pairs), unique=True, max_size=9)) for arrow in arrows}
    return Graph(
        nodes=["a", "b", "c", "d", "e", "f", "g", "h"][:size],
        directed=edges.get("->", ()),
        bidirected=edges.get("<->", ()),
        undirected=edges.get("--", ()),
    )


def questions(graph):
    for a, b in combinations(graph.nodes, 2):
        others = [node for node in graph.nodes if node not in (a, b)]
        for size in range(len(others) + 1):
            for seen in combinations(others, size):
                yield a, b, set(seen)


def has_open_path(graph, a, b, seen):
    """The definition: some path whose colliders, and only they, are seen or have a seen descendant."""
    steps = [(x, y, False, True) for x, y in graph.directed_edges]
    steps += [(x, y, True, True) for x, y in graph.bidirected_edges]
    steps += [(x, y, False, False) for x, y in graph.undirected_edges]
    steps += [(y, x, at_y, at_x) for x, y, at_x, at_y in steps]

    def passes(node, collider):
        return bool(seen & {node, *graph.descendants(node)}) if collider else node not in seen

    def walk(path, arrived_by_head):
        return path[-1] == b or any(
            walk([*path, y], at_y)
            for x, y, at_x, at_y in steps
            if x == path[-1] and y not in path and (x == a or passes(x, arrived_by_head and at_x))
        )

    return walk([a], False)


def test_text_gives_each_kind_of_edge():
    graph = Graph("x -> m -> y; y <-> x  # confounded\n z <- {x, y}, 'odd name' -- Age.1; alone")
    assert graph.nodes == ("x", "m", "y", "z", "odd name", "Age.1", "alone")
    assert graph.directed_edges == {("x", "m"), ("m", "y"), ("x", "z"), ("y", "z")}
    assert graph.bidirected_edges == {("x", "y")} == set(graph.bidirected_edges)
    assert graph.bidirected_edges == {("y", "x")}
    assert ("odd name", "Age.1") in graph.undirected_edges
    assert ("Age.1", "odd name") in graph.undirected_edges
    assert ("m", "x") not in graph.directed_edges


@given(st.lists(st.text(), min_size=4, max_size=4, unique=True))
def test_any_names_survive_printing(names):
    a, b, c, _ = names
    graph = Graph(nodes=names, directed=[(a, b)], bidirected=[(a, b)], undirected=[(b, c)])
    assert Graph(str(graph)) == graph == pickle.loads(pickle.dumps(graph))
    assert hash(Graph(str(graph))) == hash(graph)


@given(st.text("ab-><;{}\"'\\# \n,"))
def test_any_text_gives_a_graph_or_a_ppl_error(text):
    try:
        graph = Graph(text)
    except ppl.Error:
        return
    assert Graph(str(graph)) == graph


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("a -> b\nb => c", ppl.ParseError, "line 2, column 3: Expected .*an arrow"),
        ("a -> b -> c -> a", ppl.ModelError, "cycle 'a' -> 'b' -> 'c' -> 'a'"),
        ("a <-> a", ppl.ModelError, "itself"),
        ("a -> b; b -- a", ppl.ModelError, "both"),
        ([("a", "b")], ppl.ModelError, "directed="),
    ],
)
def test_a_malformed_graph_is_refused(text, error, message):
    with pytest.raises(error, match=message):
        Graph(text)


def test_a_graph_cannot_be_changed():
    with pytest.raises(AttributeError):
        SPRINKLER.nodes = ()


def test_a_misspelt_node_is_an_error():
    with pytest.raises(ppl.ModelError, match="Did you mean 'W'"):
        SPRINKLER.d_separated("C", "S", given=["w"])


def test_the_sprinkler_has_its_known_structure():
    assert list(SPRINKLER.parents("W")) == ["S", "R"]
    assert SPRINKLER.children("C") == {"S", "R"}
    assert SPRINKLER.ancestors("W") == {"C", "S", "R"}
    assert SPRINKLER.descendants("S") == {"W"}
    assert SPRINKLER.markov_blanket("S") == {"C", "R", "W"}
    assert SPRINKLER.d_separated("S", "R", given="C")
    assert not SPRINKLER.d_separated("S", "R", given=["C", "W"])
    assert SPRINKLER.moral() == Graph("C -- S -- W -- R -- C; S -- R")
    assert SPRINKLER.cpdag() == Graph("S -- C -- R; {S R} -> W")
    tree = SPRINKLER.junction_tree()
    assert set(tree.cliques) == {frozenset("CSR"), frozenset("SRW")}
    assert (tree.separators, tree.width) == (({"S", "R"},), 2)
    assert SPRINKLER.junction_tree(order="SCRW").width == 3


@pytest.mark.parametrize("arrows", [["->"], ["->", "<->"], ["--"]], ids=" ".join)
@settings(max_examples=25)
@given(data=st.data())
def test_separation_and_blankets_follow_from_paths(arrows, data):
    graph = data.draw(graphs(arrows))
    for a, b, seen in questions(graph):
        connected = has_open_path(graph, a, b, seen)
        assert graph.d_separated(a, b, seen) != connected
        if len(seen) == len(graph.nodes) - 2:
            assert (b in graph.markov_blanket(a)) == connected


@settings(max_examples=15)
@given(graphs())
def test_a_cpdag_states_the_independences_of_its_dag(dag):
    cpdag = dag.cpdag()
    assert all(cpdag.d_separated(*asked) == dag.d_separated(*asked) for asked in questions(dag))


@settings(max_examples=60)
@given(graphs())
def test_a_cpdag_directs_what_all_equivalent_dags_agree_on(dag):
    pairs = {frozenset(edge) for edge in dag.directed_edges}

    def v_structures(edges):
        return {
            (a, b, c) for (a, b), (c, d) in product(edges, edges) if b == d and a < c and {a, c} not in pairs
        }

    rivals = {
        frozenset(tuple(sorted(pair, key=order.index)) for pair in pairs) for order in permutations(dag.nodes)
    }
    equivalent = [edges for edges in rivals if v_structures(edges) == v_structures(dag.directed_edges)]
    cpdag = dag.cpdag()
    assert cpdag.directed_edges == frozenset.intersection(*equivalent)
    assert len(cpdag.directed_edges) + len(cpdag.undirected_edges) == len(pairs)
    assert cpdag.cpdag() == cpdag
    for edges in rivals:
        assert dag.markov_equivalent(Graph(nodes=dag.nodes, directed=edges)) == (edges in equivalent)


@pytest.mark.parametrize("text", ["a -- b -- c -- d -- a", "a -> b -- c -- d <- e", "a <-> b"])
def test_a_graph_that_stands_for_no_dag_has_no_cpdag(text):
    with pytest.raises(ppl.ModelError, match="DAG"):
        Graph(text).cpdag()


@given(graphs(size=8), st.none() | st.permutations("abcdefgh"))
def test_a_junction_tree_joins_the_maximal_cliques_of_the_triangulation(dag, order):
    tree, chordal = dag.junction_tree(order), nx.Graph(dag.triangulate(order).to_networkx())
    filled = nx.moral_graph(dag.to_networkx())
    left = set(dag.nodes)
    for node in order or tree.order:
        left.remove(node)
        filled.add_edges_from(combinations(left.intersection(filled[node]), 2))
    assert set(map(frozenset, chordal.edges)) == set(map(frozenset, filled.edges))
    assert set(tree.cliques) == set(map(frozenset, nx.find_cliques(chordal)))
    forest = nx.Graph(tree.edges)
    forest.add_nodes_from(range(len(tree.cliques)))
    for node in dag.nodes:
        assert nx.is_tree(forest.subgraph(i for i, clique in enumerate(tree.cliques) if node in clique))


def test_an_order_must_hold_every_node_once():
    with pytest.raises(ppl.ModelError, match="'C', 'W'"):
        SPRINKLER.junction_tree(["C", "C", "S", "R"])


def test_a_long_chain_needs_no_recursion():
    chain = Graph(" -> ".join(f"x{i}" for i in range(3000)))
    assert chain.d_separated("x0", "x2999", "x7")
    assert chain.junction_tree().width == 1
    assert len(chain.cpdag().cpdag().undirected_edges) == 2999


def test_networkx_keeps_every_kind_of_edge():
    edges = Graph("x -> y; x <-> y").to_networkx().edges(data="kind")
    assert sorted(edges) == [("x", "y", "->"), ("x", "y", "<->"), ("y", "x", "<->")]
