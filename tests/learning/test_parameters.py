import json
import pickle
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, stats

import ppl

LEVELS = ("low", "mid", "high")
T = ["high", "low", "high", "mid", "high", "high", "low", "high"]


def probs(network, name):
    return network.table(name).probs


@pytest.mark.parametrize(
    ("graph", "table", "states"),
    [
        ("T", {"T": T}, {"T": LEVELS}),
        (ppl.Network({"T": ppl.Table(LEVELS, [], [0.2, 0.3, 0.5])}), pd.DataFrame({"T": T}), None),
        ("T", pd.DataFrame({"T": pd.Categorical(T, LEVELS)}), None),
        ("T", pl.DataFrame({"T": pl.Series(T, dtype=pl.Enum(LEVELS))}), None),
        ("T", pd.DataFrame({"T": pd.Categorical(T, ["spare", *sorted(LEVELS)])}), {"T": LEVELS}),
    ],
)
def test_declared_states_keep_their_order(graph, table, states):
    network = ppl.learn_parameters(graph, table, states=states, pseudo_count=0)
    assert network.states("T") == LEVELS
    assert probs(network, "T").tolist() == [2 / 8, 1 / 8, 5 / 8]


def test_codes_are_never_taken_for_positions():
    with pytest.raises(ppl.DataError, match=r"row 0.*'T' has no state 0.*'low', 'mid', 'high'"):
        ppl.learn_parameters("T", {"T": [0, 1, 2]}, states={"T": LEVELS})


def test_parent_rows_without_data_are_uniform_and_reported():
    table, states = {"A": list("aaaa"), "B": list("uuuv")}, {"A": ["a", "b"], "B": ["u", "v", "w"]}
    with pytest.warns(UserWarning, match="No data .*'B'"):
        network = ppl.learn_parameters("A -> B", table, states=states, pseudo_count=0)
    np.testing.assert_allclose(probs(network, "B"), [[3 / 4, 1 / 4, 0], [1 / 3] * 3])
    assert network.empty_rows == {"B": [{"A": "b"}]} and "A=b" in network.explain()
    network = ppl.learn_parameters("A -> B", table, states=states)
    np.testing.assert_allclose(probs(network, "B"), [[4 / 7, 2 / 7, 1 / 7], [1 / 3] * 3])
    np.testing.assert_allclose(probs(network, "A"), [5 / 6, 1 / 6])


def test_updating_keeps_the_order_of_the_parents():
    ones, coin = np.array([[0.1, 0.2], [0.7, 0.9]]), ppl.Table([0, 1], [], [0.5, 0.5])
    before = ppl.Network(
        {"A": coin, "B": coin, "C": ppl.Table([0, 1], ["B", "A"], np.dstack([1 - ones, ones]))}
    )
    after = ppl.learn_parameters(before, {"A": [1], "B": [0], "C": [1]}, prior_weight=10)
    assert after.table("C").parents == ("B", "A")
    np.testing.assert_allclose(probs(after, "C")[..., 1], [[0.1, 3 / 11], [0.7, 0.9]])


def test_weights_and_updates_equal_repeated_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(60, 3)), columns=list("abn"))
    whole = ppl.learn_parameters("a -> b", frame.loc[frame.index.repeat(frame.n)])
    weighted = ppl.learn_parameters("a -> b", frame, weights="n")
    updated = ppl.learn_parameters("a -> b", frame[:40], weights="n").update(frame[40:], weights=frame.n[40:])
    for network in weighted, pickle.loads(pickle.dumps(updated)):
        np.testing.assert_allclose(network.concentration["b"], whole.concentration["b"])
    assert type(whole.do({"a": 1})) is ppl.Network


def test_empty_cells_of_a_file_are_dealt_with_by_em(tmp_path):
    (tmp_path / "t.csv").write_text("A,B\n" + "0,0\n" * 3 + "0,1\n1,0\n1,1\n" + "1,\n" * 4)
    for table in tmp_path / "t.csv", pd.read_csv(tmp_path / "t.csv"):
        network = ppl.learn_parameters("A -> B", table, pseudo_count=0)
        assert list(map(repr, network.states("B"))) == ["0", "1"]
        assert ppl.query(network, "P(A=1)") == pytest.approx(0.6)
        np.testing.assert_allclose(probs(network, "B")[:, 1], [1 / 4, 1 / 2], atol=1e-7)


@pytest.mark.parametrize("most_cases", [0, 4, 256])  # the exact engine alone, both, and holes alone
@pytest.mark.parametrize("seed", range(4))
def test_em_ends_where_counts_by_enumeration_leave_it(seed, most_cases, monkeypatch):
    monkeypatch.setattr("ppl.learning.parameters.holes._MOST_CASES", most_cases)
    monkeypatch.setattr("ppl.learning.parameters.holes._OVERHEAD", -np.inf)
    rng, sizes = np.random.default_rng(seed), {"a": 2, "b": 3, "c": 2, "d": 3, "e": 2}
    table = {name: rng.integers(size, size=80).astype(float) for name, size in sizes.items()}
    for name in rng.choice(list("abce"), 1 + seed, replace=False):
        table[name][rng.random(80) < 0.3] = np.nan
    weights, forced = rng.random(80), (rng.random(80) < 0.3) & bool(seed % 2)
    network = ppl.learn_parameters(
        "b -> a; {c a} -> d -> e", table, weights=weights, interventions={"d": forced}, tolerance=1e-13
    )

    cases = dict(zip(sizes, np.array(list(product(*map(range, sizes.values())))).T, strict=True))
    cells = {name: tuple(cases[v] for v in (*network.table(name).parents, name)) for name in sizes}
    natural = {name: ~forced[:, None] | (name != "d") for name in sizes}
    joint = 1.0
    for name in sizes:
        fits = (table[name][:, None] == cases[name]) | np.isnan(table[name])[:, None]
        joint = joint * fits * probs(network, name)[cells[name]] ** natural[name]
    assert network.log_likelihood == pytest.approx(weights @ np.log(joint.sum(axis=1)))
    for name in sizes:
        counts = np.ones(probs(network, name).shape)
        np.add.at(counts, cells[name], weights @ (natural[name] * joint / joint.sum(axis=1, keepdims=True)))
        np.testing.assert_allclose(probs(network, name), counts / counts.sum(-1, keepdims=True), atol=1e-5)
    assert (np.diff(network.report.history) >= 0).all()


def test_a_hidden_class_is_recovered():
    signs = np.array(list(product([0, 1], repeat=3)))
    weights = 0.3 * np.where(signs, 0.9, 0.1).prod(axis=1) + 0.7 * np.where(signs, 0.2, 0.8).prod(axis=1)
    table = dict(zip("abc", signs.T, strict=True))
    network = ppl.learn_parameters("h -> {a b c}", table, weights=1000 * weights, pseudo_count=0)
    np.testing.assert_allclose(np.sort(probs(network, "h")), [0.3, 0.7], atol=1e-3)
    assert network.report.hidden == ("h",) and (np.diff(network.report.history) >= 0).all()
    with pytest.warns(ppl.ConvergenceWarning):
        ppl.learn_parameters("h -> {a b c}", table, weights=1000 * weights, max_iterations=1)


def test_a_partly_directed_graph_is_oriented_and_says_how():
    table = dict(zip("abcd", np.random.default_rng(0).integers(2, size=(4, 99)), strict=True))
    network = ppl.learn_parameters("a -- b -- c", table)
    assert network.graph.markov_equivalent(ppl.Graph("a -> b -> c"))
    assert set(network.report.oriented) == network.graph.directed_edges and "a -> b" in network.explain()
    with pytest.warns(UserWarning, match="new ones were made"):
        assert len(ppl.learn_parameters("a -- b -- c -- d -- a", table).graph.directed_edges) == 4


@pytest.fixture(scope="module")
def measured():
    x, e, f = np.random.default_rng(1).normal(size=(3, 200))
    return {"x": 1e6 + x, "y": 3 + 2 * x + e, "z": f - x - e}


def test_numeric_columns_give_least_squares_and_can_be_queried(measured):
    network = ppl.learn_parameters("x -> y", measured)
    line = stats.linregress(measured["x"], measured["y"])
    fitted = line.intercept + line.slope * measured["x"]
    intercept, slopes, sd = network.regressions["y"]
    assert (intercept, slopes["x"], sd) == pytest.approx(
        (line.intercept, line.slope, np.std(measured["y"] - fitted))
    )
    root = stats.norm(*stats.norm.fit(measured["x"])).logpdf(measured["x"]).sum()
    assert network.log_likelihood == pytest.approx(root + stats.norm(fitted, sd).logpdf(measured["y"]).sum())
    assert ppl.query(network, "E[y | do(x=1000001)]") == pytest.approx(line.intercept + line.slope * 1000001)
    assert ppl.infer(network, given={"y": 9.0}).mean("x") > 1e6 + 2


def test_gaussian_em_finds_the_maximum_of_the_observed_likelihood(measured):
    y, z = measured["y"].copy(), measured["z"].copy()
    y[z > 1], z[:30] = np.nan, np.nan
    network = ppl.learn_parameters("y -> z", {"y": y, "z": z}, tolerance=1e-12)

    def loss(point):
        mean, scale, intercept, slope, noise = point
        lone = stats.norm.logpdf(z, intercept + slope * mean, np.hypot(slope * scale, noise))
        terms = stats.norm.logpdf(y, mean, scale), stats.norm.logpdf(z, intercept + slope * y, noise)
        return -np.nansum([*terms, np.where(np.isnan(y), lone, 0)])

    best = optimize.minimize(loss, [3, 2, 1, -0.5, 1])
    assert network.log_likelihood == pytest.approx(-best.fun)
    assert network.regressions["z"].slopes["y"] == pytest.approx(best.x[3], abs=1e-4)


def test_a_hidden_factor_explains_three_correlations():
    h, *noise = np.random.default_rng(2).normal(size=(4, 300))
    table = dict(zip("abc", h + noise, strict=True))
    saturated = ppl.score("a -> b; {a b} -> c", table, "log_likelihood")
    assert ppl.learn_parameters("h -> {a b c}", table).log_likelihood == pytest.approx(saturated)


def test_the_sachs_tables_match_their_reference(shared_data):
    reference = json.loads((shared_data / "tables/sachs_discrete.ref.json").read_text())
    graph = ppl.Graph(
        directed=[(p, child) for child, parents in reference["parents"].items() for p in parents]
    )
    path = shared_data / "tables/sachs_discrete.csv"
    with pytest.warns(UserWarning, match="No data"):
        network = ppl.learn_parameters(graph, path, pseudo_count=0)
    np.testing.assert_allclose(probs(network, "Erk"), reference["mle_Erk"]["table"])
    for score in network.log_likelihood, ppl.score(graph, path, "log_likelihood"):
        assert score == pytest.approx(reference["max_log_likelihood"], rel=1e-12)
    assert ppl.score(graph.cpdag(), path, "bdeu") == pytest.approx(
        reference["bdeu_log_score_ess1"], rel=1e-12
    )


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ("a -> B", {}, "column 'b', not 'B'"),
        ("a <-> b", {}, "hidden cause"),
        ("a -> x", {}, "'x' holds measurements, but 'a' holds states"),
        ("c", {}, "both 'Yes' and 'yes'"),
        ("d", {}, r"both 'no' and 'no\\x00'"),
        ("a", {"pseudo_count": 1e308}, "too large to add up"),
        ("id", {}, "labels the rows"),
        ("a", {"weights": [-1] * 1200}, "Row 0.* weight -1"),
        ("a", {"weights": "w"}, "no column named 'w'"),
        ("a", {"pseudo_count": -1}, "pseudo_count is -1"),
        ("a", {"prior_weight": 1}, "Network"),
        ("a", {"interventions": "b"}, "no variable to intervene on named 0"),
        ("a", {"kind": "gaussian"}, "must hold numbers"),
    ],
)
def test_bad_input_is_named(graph, options, message):
    rows = np.arange(1200)
    table = {
        "a": ["u", "v"] * 600,
        "b": rows % 2,
        "c": ["yes", "Yes"] * 600,
        "d": ["no", "no\0"] * 600,
        "x": rows / 7,
        "id": rows.astype(str),
    }
    with pytest.raises(ppl.Error, match=message):
        ppl.learn_parameters(graph, table, **options)


def test_an_unknown_state_is_refused_though_an_earlier_column_only_lists_it():
    table = pd.DataFrame({"A": ["low", "mid"], "B": ["low", "high"]}, dtype=pd.CategoricalDtype(LEVELS))
    with pytest.raises(ppl.DataError, match=r"row 1.*'B' has no state 'high'"):
        ppl.learn_parameters("A -> B", table, states=dict.fromkeys("AB", LEVELS[:2]))


def test_declared_states_that_look_like_fractions_are_not_blamed(tmp_path):
    (path := tmp_path / "doses.csv").write_text("dose;ill\n1,5;no\n2,25;no\n3;yes\n")
    with pytest.raises(ppl.DataError, match=r"row 2.*'dose' has no state 3"):
        ppl.learn_parameters("dose -> ill", path, states={"dose": ["1,5", "2,25"]})
