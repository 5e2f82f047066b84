import pickle
import subprocess
import sys

import numpy as np
import pytest

from ppl import DataError, Likelihood, ModelError
from ppl.networks import Decision, Network, Table, Utility

BIT = (0, 1)


def bernoulli(parents, p):
    return Table(BIT, parents, np.stack([1 - np.array(p), p], -1))


@pytest.fixture
def confounded():
    return Network(
        {
            "Z": bernoulli([], 0.3),
            "X": bernoulli(["Z"], [0.2, 0.9]),
            "Y": bernoulli(["X", "Z"], [[0.1, 0.5], [0.4, 0.8]]),
        }
    )


@pytest.fixture
def oil():
    return Network(
        {
            "oil": Table(["dry", "wet"], [], [0.7, 0.3]),
            "drill": Decision(["no", "yes"]),
            "flow": bernoulli(["drill", "oil"], [[0, 0], [0, 1]]),
            "gain": Utility(["drill", "oil"], [[0, 0], [-30, 100]]),
        }
    )


def test_the_factors_multiply_to_the_joint(confounded, joint):
    assert joint(confounded)[..., 1].sum() == pytest.approx(0.343)
    assert [factor.child for factor in confounded.factor_graph.factors] == [0, 1, 2]
    assert confounded.is_normalised
    assert confounded.states("X") == BIT
    assert set(confounded.graph.directed_edges) == {("Z", "X"), ("X", "Y"), ("Z", "Y")}


def test_tables_are_copied_and_read_only():
    probs = np.array([0.5, 0.5])
    network = Network({"a": Table(BIT, [], probs)})
    probs[0] = 0.9
    assert network.table("a").probs.tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match="read-only"):
        network.table("a").probs[0] = 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (Table(BIT, ["b"], [[0.5, 0.5]] * 2), "'b' -> 'b' form a cycle"),
        (Table(BIT, ["A"], [[0.5, 0.5]] * 2), "'b' depends on 'A'.*Did you mean 'a'"),
        (Table(BIT, ["a", "a"], np.full((2, 2, 2), 0.5)), "'b' repeats a variable"),
        (Table(BIT, ["a"], [0.5, 0.5]), r"'b' has shape \(2,\), but needs \(2, 2\)"),
        (Table(BIT, ["a"], [[0.5, 0.5], [0.5, 0.6]]), "'b' given 'a' = 1 are 0.5, 0.6, which sum to 1.1"),
        (Table(BIT, [], [1.5, -0.5]), "'b' are 1.5, -0.5"),
        (Table(BIT, [], [np.nan, 1]), "'b' are nan"),
        (Table(BIT, [], [np.inf, 1]), "'b' are inf"),
        (Table(BIT, [], [0, 0]), "sum to 0"),
        (Table(BIT, [], [0.5, 0.49]), "sum to 0.99"),
        (Table([1, "1"], [], [0.5, 0.5]), "'b' repeats a state"),
        (Table([], [], []), "'b' has no states"),
        ([0.5, 0.5], "'b' is given as"),
    ],
)
def test_a_faulty_table_is_named(table, message):
    with pytest.raises(ModelError, match=message):
        Network({"a": bernoulli([], 0.5), "b": table})


def test_a_cycle_is_spelt_out_along_its_arcs():
    with pytest.raises(ModelError, match="'a' -> 'b' -> 'c' -> 'a'"):
        Network({child: bernoulli([parent], [0.5, 0.5]) for parent, child in ["ca", "ab", "bc"]})


@pytest.mark.parametrize("row", [[0.33] * 3, [0.333333] * 3, [0.17] * 6, [0.666, 0.333], [0.143] * 7])
def test_rounding_is_removed_once(row):
    table = Network({"a": Table(range(len(row)), [], row)}).table("a")
    assert table.probs == pytest.approx(np.divide(row, sum(row)), abs=1e-15)
    assert Network({"a": table}).table("a") is table


def test_a_long_chain_listed_backwards_needs_no_recursion():
    tables = {f"x{i}": Table(BIT, [f"x{i - 1}"], np.eye(2)) for i in range(5000, 0, -1)}
    network = Network({**tables, "x0": bernoulli([], 0.5)})
    assert network.order == network.variables[::-1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1, 0.52),
        ("0", 0.22),
        ({0: 0.25, 1: 0.75}, 0.445),
        ({1: 1}, 0.52),
        (Table([1, 0], [], [0.75, 0.25]), 0.445),
        (Table(BIT, ["Z"], np.eye(2)), 0.7 * 0.1 + 0.3 * 0.8),
        (lambda x: 1 - x, 0.22 + 0.3 * 0.59),
    ],
)
def test_do_replaces_the_mechanism_and_leaves_the_original(confounded, joint, value, expected):
    after = confounded.do({"X": value})
    assert joint(after)[..., 1].sum() == pytest.approx(expected)
    assert joint(after)[1].sum() == pytest.approx(0.3)
    assert joint(confounded)[..., 1].sum() == pytest.approx(0.343)


def test_do_records_constants_and_cuts_arcs(confounded):
    assert ("Z", "X") in confounded.graph.directed_edges
    fixed = confounded.do({"X": "1"})
    assert fixed.interventions == {"X": 1}
    assert ("Z", "X") not in fixed.graph.directed_edges
    assert fixed.do({"X": {0: 0.5, 1: 0.5}}).interventions == {}
    assert fixed.table("Y") is confounded.table("Y")


def test_condition_shares_plans_but_do_and_replace_do_not(confounded):
    seen = confounded.condition({"Y": "1", "Z": None}).condition({"X": Likelihood({1: 4, 0: 1}), "Y": 1})
    assert seen.evidence == {"Y": 1, "X": Likelihood((1.0, 4.0))}
    assert confounded.evidence == {}
    assert seen.cache is confounded.cache
    assert seen.factor_graph is confounded.factor_graph
    for other in (seen.do({"Z": 0}), seen.replace("Z", bernoulli([], 0.5))):
        assert other.cache is not seen.cache
        assert other.factor_graph is not seen.factor_graph
        assert other.evidence == seen.evidence


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda n: n.do({"x": 1}), ModelError, "Did you mean 'X'"),
        (lambda n: n.condition({"Yy": 1}), ModelError, "'Yy'"),
        (lambda n: n.condition({"X": 2}), DataError, "'X' has no state 2"),
        (lambda n: n.condition({"X": Likelihood([0, 0])}), DataError, "'X'"),
        (lambda n: n.condition({"X": 1}).do({"X": 1}), ModelError, "'X' is observed"),
        (lambda n: n.do({"X": 1}).condition({"X": 1}), ModelError, "'X' is fixed by do"),
        (lambda n: n.condition({"X": 1}).condition({"X": 0}), ModelError, "on 'X' conflicts"),
        (lambda n: n.do({"X": {0: 0.2}}), ModelError, "'X' are 0.2"),
        (lambda n: n.do({"X": lambda x: x + 1}), DataError, "no state 2"),
        (lambda n: n.do({"X": Table(["a", "b"], [], [1, 0])}), ModelError, "column for each"),
        (lambda n: n.do({"Z": Table(BIT, ["Y"], np.eye(2))}), ModelError, "cycle"),
        (lambda n: n.replace("Z", Table(range(3), [], [1, 0, 0])), ModelError, "'X' has shape"),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(confounded, change, error, message):
    with pytest.raises(error, match=message):
        change(confounded)


def test_a_markov_network_has_a_partition_function_and_no_causes(joint):
    network = Network.from_factors(
        {"a": BIT, "b": ["x", "y", "z"], "alone": BIT},
        [(["b", "a"], [[1, 2], [3, 4], [5, 6]]), (["a"], [1, 10]), ([], 2)],
    )
    assert joint(network).sum() == (9 + 120) * 2 * 2
    assert not network.is_normalised
    assert [set(edge) for edge in network.graph.undirected_edges] == [{"a", "b"}]
    with pytest.raises(ModelError, match="no causal meaning"):
        network.do({"a": 1})
    with pytest.raises(ModelError, match=r"'factor 0' holds a negative"):
        Network.from_factors({"a": BIT}, [(["a"], [1, -1])])


def test_decisions_must_be_fixed_before_inference(oil, joint):
    assert (list(oil.decisions), list(oil.utilities)) == (["drill"], ["gain"])
    with pytest.raises(ModelError, match=r"'drill'.*Fix them with do"):
        joint(oil)
    assert joint(oil.do({"drill": "yes"}))[..., 1].sum() == pytest.approx(0.3)


def test_a_network_is_pickled_without_its_plans(confounded, joint):
    confounded.cache["plan"] = lambda: None
    copy = pickle.loads(pickle.dumps(confounded.condition({"Y": 1})))
    assert (copy.evidence, copy.cache) == ({"Y": 1}, {})
    assert (joint(copy) == joint(confounded)).all()


def test_building_changing_and_saving_a_network_imports_no_jax(tmp_path):
    program = (
        "import sys, ppl; ppl.Network({'a': ppl.Table('n y'.split(), [], [.5, .5])}).write('a.bif');"
        "ppl.read('a.bif').do({'a': 'y'}).factor_graph; assert 'jax' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0
