from contextlib import suppress
from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln
from sklearn.metrics import mutual_info_score

import ppl
from ppl import Graph
from ppl.learning.dataset import read_dataset
from ppl.learning.structure.climbing import Climber
from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.scores import Score

METHODS = ("hill_climb", "ges", "pc")
TRUTH = Graph("a -> {b c}; {b c} -> d -> e")


def linear(graph, rows, seed=0, forced=()):
    rng, table = np.random.default_rng(seed), {}
    for node in graph.topological_order:
        causes = () if node in forced else graph.parents(node)
        table[node] = rng.normal(size=rows) + sum(rng.uniform(0.5, 1) * table[parent] for parent in causes)
    return pd.DataFrame(table)


def binary(graph, rows, seed=0, forced=()):
    rng, table = np.random.default_rng(seed), {}
    for node in graph.topological_order:
        causes = () if node in forced else graph.parents(node)
        table[node] = (rng.logistic(size=rows) < sum(3 * table[parent] - 1 for parent in causes)).astype(int)
    return pd.DataFrame(table)


def random_dag(seed, size=7):
    rng = np.random.default_rng(seed)
    nodes = rng.permutation(list("abcdefghij"[:size])).tolist()
    return Graph(nodes=nodes, directed=[pair for pair in combinations(nodes, 2) if rng.random() < 0.4])


def by_oracle(graph, order, **options):
    table = {name: [0, 1] for name in order}
    return ppl.learn_structure(table, method="pc", test=graph.d_separated, **options)


@pytest.mark.parametrize("draw", [linear, binary])
@pytest.mark.parametrize("method", METHODS)
def test_the_true_class_is_found_in_any_column_order(method, draw):
    table = draw(TRUTH, 5000)
    found = ppl.learn_structure(table, method=method, alpha=0.001)
    assert found == TRUTH.cpdag() and "a -- b" in found.explain()
    few = table[:60]
    assert str(ppl.learn_structure(few, method=method)) == str(
        ppl.learn_structure(few.iloc[::-1, ::-1], method=method)
    )


def test_the_pc_skeleton_ignores_column_order():
    white = np.linalg.qr(np.c_[np.ones(50), np.random.default_rng(0).normal(size=(50, 3))])[0][:, 1:]
    columns = np.linalg.cholesky(0.3 + 0.7 * np.eye(3)) @ white.T
    for order in permutations("abc"):
        assert ppl.learn_structure(dict(zip(order, columns, strict=True)), method="pc") == Graph("a; b; c")


def test_pc_orientation_ignores_column_order_and_reports_conflicts():
    graph = Graph("A -> {B C D}; {B C} -> D -> E")
    assert {by_oracle(graph, order) for order in permutations("ABCDE")} == {
        Graph("B -- A -- C; {A B C} -> D -> E")
    }
    for order in permutations("ABCD"):
        found = by_oracle(Graph("A -> B <- H -> C <- D"), order)
        assert found == found.cpdag() == Graph("A -> B -- C <- D") and found.conflicts == {("B", "C")}


@pytest.mark.parametrize("seed", range(12))
def test_pc_with_an_oracle_gives_the_cpdag(seed):
    dag = random_dag(seed, 8)
    assert by_oracle(dag, dag.nodes) == dag.cpdag()


def test_paths_that_cancel_make_no_collider():
    graph = Graph("r -> {a m}; m -> {a b}")

    def separated(x, y, given):
        return ({x, y} == {"a", "b"} and not given) or graph.d_separated(x, y, given)

    assert (
        ppl.learn_structure({name: [0, 1] for name in "abmr"}, method="pc", test=separated) == graph.cpdag()
    )


def test_a_collider_that_one_more_test_refutes_gives_way():
    graph = Graph("{s p} -> o; {o t} -> c; {u v} -> s")

    def separated(x, y, given):
        if {x, y} == {"c", "s"} and "o" not in given:
            return True  # a weak dependence
        return graph.d_separated(x, y, given) and not ({x, y} == {"c", "s"} and {"u", "v"} & set(given))

    found = ppl.learn_structure({name: [0, 1] for name in graph.nodes}, method="pc", test=separated)
    assert found == graph and not found.conflicts


def test_ges_finds_the_best_of_all_graphs():
    rows = [
        (a, b, int(i < ones))
        for (a, b), ones in zip(product([0, 1], repeat=2), [10, 50, 60, 90], strict=True)
        for i in range(100)
    ]
    table, scores = pd.DataFrame(rows, columns=list("ABC")), []
    for arrows in product(["->", "<-", ";"], repeat=3):
        with suppress(ppl.ModelError):
            scores.append(ppl.score("A {} B {} C {} A".format(*arrows), table, "bic"))
    assert len(scores) == 25 and sorted(scores)[-2:] == pytest.approx([-777.120350, -774.124618], abs=1e-6)
    for order in permutations("ABC"):
        found = ppl.learn_structure(table[list(order)], method="ges")
        assert found == Graph("A -> C <- B") and found.score == pytest.approx(max(scores))


@pytest.mark.parametrize(("draw", "score"), [(binary, "bic"), (binary, "bdeu"), (linear, "bic")])
def test_gains_are_differences_of_scores_and_equivalent_graphs_tie(draw, score):
    table = draw(TRUTH, 300).assign(f=np.arange(300) % 3)
    scores = Score(read_dataset(table), score)
    for parents in map(frozenset, [(), (5,), (0, 2, 5)]):
        others = [0, 1, 2, 4, 5]
        fresh = Score(read_dataset(table), score)
        expected = [fresh.local(3, parents ^ {other}) - fresh.local(3, parents) for other in others]
        np.testing.assert_allclose(scores.gains(3, parents)[others], expected, atol=1e-6)
    assert ppl.score("a -> b -> f", table, score) == pytest.approx(ppl.score("a <- b <- f", table, score))


def test_the_best_move_is_the_best_of_all_that_leave_a_dag():
    data, rng = read_dataset(binary(TRUTH, 300)), np.random.default_rng(0)
    scores, pairs = Score(data, "bic"), list(permutations(range(5), 2))
    climber = Climber(scores, Knowledge(data, (), (), None))
    for _ in range(60):
        barred, dag, moves = {pair for pair in pairs if rng.random() < 0.2}, climber.parents, []
        barred = barred if rng.random() < 0.5 else set()
        for head, tail in sorted({*pairs} - barred):
            after = dict(enumerate(dag)) | {head: dag[head] ^ {tail}, tail: dag[tail] - {head}}
            if nx.is_directed_acyclic_graph(nx.DiGraph(after)):
                moves.append(after)
        gain, move = climber.best_move(barred)
        assert dict(enumerate(dag)) | move in moves
        assert gain == pytest.approx(max(scores.gain(dag, after.values()) for after in moves), abs=1e-5)
        climber.apply(move if rng.random() < 0.5 else moves[rng.integers(len(moves))])


def test_scores_have_their_closed_forms():
    counts, table = np.array([3, 1]), {"a": [0, 0, 0, 1]}
    evidence = gammaln(4) - gammaln(8) + (gammaln(counts + 2) - gammaln(2)).sum()
    assert ppl.score("a", table, "bdeu", equivalent_sample_size=4) == pytest.approx(evidence)
    table = linear(TRUTH, 50)
    likelihood = ppl.learn_parameters(TRUTH, table).log_likelihood
    assert ppl.score(TRUTH, table, "bic") == pytest.approx(likelihood - (5 + 2 * 5) / 2 * np.log(50))


@pytest.mark.parametrize("method", ["hill_climb", "ges"])
@pytest.mark.parametrize("seed", range(4))
def test_a_search_scores_no_worse_than_the_truth(method, seed):
    table = linear(random_dag(seed), 20_000, seed)
    found = ppl.learn_structure(table, method=method)
    assert found.score == pytest.approx(ppl.score(found, table, "bic"))
    assert found.score >= ppl.score(random_dag(seed), table, "bic") - 1e-6


def test_a_complete_graph_does_not_stall_the_search():
    hidden, *noise = np.random.default_rng(0).normal(size=(17, 20_000))
    found = ppl.learn_structure({f"x{i}": hidden + each for i, each in enumerate(noise)}, restarts=1)
    assert len(found.directed_edges) + len(found.undirected_edges) > 0.95 * 16 * 15 / 2


def test_chow_liu_is_the_maximum_spanning_tree_of_mutual_information():
    table = binary(random_dag(1), 500)
    weights = nx.Graph(
        [(a, b, {"weight": mutual_info_score(table[a], table[b])}) for a, b in combinations(table, 2)]
    )
    assert ppl.learn_structure(table, method="chow_liu") == Graph(
        undirected=nx.maximum_spanning_tree(weights).edges
    )


@pytest.mark.parametrize("method", [*METHODS, "chow_liu"])
def test_required_and_forbidden_edges_hold(method):
    table = binary(TRUTH, 3000)
    found = ppl.learn_structure(table, method=method, required=[("e", "a")], forbidden="d -- e; b -> a")
    edges = [*found.directed_edges, *found.undirected_edges]
    assert {("e", "a"), ("a", "b")} <= found.directed_edges and {"d", "e"} not in map(set, edges)


@pytest.mark.parametrize("method", ["hill_climb", "ges"])
def test_the_number_of_parents_can_be_limited(method):
    table = linear(random_dag(0), 2000)
    dag = ppl.learn_parameters(ppl.learn_structure(table, method=method, max_parents=1), table).graph
    assert max(len(dag.parents(node)) for node in dag.nodes) == 1


@pytest.mark.parametrize("draw", [linear, binary])
@pytest.mark.parametrize("method", ["hill_climb", "ges", "chow_liu"])
def test_interventions_settle_directions(method, draw):
    chain = Graph("d -> c -> b -> a")
    table = pd.concat([draw(chain, 2000).assign(set=None), draw(chain, 1000, 1, "b").assign(set="b")])
    assert ppl.learn_structure(table, method=method, interventions="set") == Graph("d -- c -> b -> a")


@pytest.mark.parametrize("draw", [linear, binary])
def test_empty_cells_are_filled_in(draw):
    table = draw(TRUTH, 4000)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    assert ppl.learn_structure(table) == TRUTH.cpdag()


@pytest.mark.parametrize("method", METHODS)
def test_empty_cells_do_not_join_independent_measurements(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 6))).mask(rng.random((2000, 6)) < 0.6)
    found = ppl.learn_structure(table, method=method, alpha=0.01)
    assert not found.directed_edges and not found.undirected_edges


def test_row_numbers_and_misspelt_nodes_are_refused():
    table = {"id": range(200), "smoker": [0, 1] * 100}
    with pytest.raises(ppl.DataError, match="'id' numbers the rows"):
        ppl.learn_structure(table)
    with pytest.raises(ppl.DataError, match="'smoker', not 'smoke'"):
        ppl.learn_parameters("smoke -> id", table)


def test_the_bootstrap_survives_a_measurement_that_seldom_varies():
    table = linear(Graph("a -> b"), 50).assign(rare=[1] + [0] * 49)
    assert ppl.learn_structure(table, bootstrap=10).confidence["a", "b"].joined == 1


@pytest.mark.parametrize("method", METHODS)
def test_weights_equal_repeated_rows_and_the_bootstrap_trusts_strong_edges(method):
    table = binary(Graph("a -> c <- b"), 3000)
    distinct = table.value_counts().reset_index()
    for options in {"table": table}, {"table": distinct, "weights": "count"}:
        found = ppl.learn_structure(**options, method=method, bootstrap=10)
        assert found == Graph("a -> c <- b") and found.confidence["a", "c"].joined == 1
        assert found.confidence["a", "c"].forward == found.confidence["c", "a"].backward > 0.5


@pytest.mark.parametrize("method", [*METHODS, "chow_liu"])
def test_lone_constant_and_copied_columns_do_no_harm(method):
    assert ppl.learn_structure({"a": [0, 1]}, method=method) == Graph("a")
    for table in binary(TRUTH, 300).assign(same=1), linear(TRUTH, 300):
        found = ppl.learn_structure(table.assign(twin=table.e), method=method)
        assert {"e", "twin"} in map(set, [*found.directed_edges, *found.undirected_edges])


def test_the_hamming_distance_counts_pairs_that_differ():
    chain = Graph("a -> b -> c")
    assert ppl.hamming_distance(chain, Graph("a <- b <- c")) == 0
    assert ppl.hamming_distance(chain, Graph("a <- b -> c"), equivalence=False) == 1
    assert ppl.hamming_distance(chain, Graph("a -> b <- c; a -- c")) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "hillclimb"}, "Did you mean 'hill_climb'"),
        ({"required": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"required": "a -> b", "forbidden": "a -- b"}, "both required and forbidden"),
        ({"forbidden": [("a", "z")]}, "no column named 'z'"),
        ({"required": ("a", "b")}, "Give pairs"),
        ({"columns": ["a", "z"]}, "no values for 'z'"),
        ({"method": "pc", "test": "fisher_z"}, "not for columns of states"),
        ({"method": "pc", "interventions": {"a": [True, False]}}, "no intervention"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.learn_structure({"a": [0, 1], "b": [0, 1]}, **options)
