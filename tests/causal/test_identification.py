import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from pytest import approx

import ppl
from ppl import Graph, Network, Table

FRONT_DOOR = Graph("x -> m -> y; x <-> y")
NAPKIN = Graph("w -> z -> x -> y; w <-> x; w <-> y")


def binary(parents, ones):
    return Table([0, 1], parents, np.stack([1 - np.array(ones), np.array(ones)], axis=-1))


def front_door_network():
    """Not the causal model, but it has the same observed distribution."""
    tables = {"x": ([], 0.5), "m": (["x"], [0.2, 0.8]), "y": (["m", "x"], [[0.1, 0.3], [0.2, 0.4]])}
    return Network({name: binary(*table) for name, table in tables.items()})


def confounded():
    tables = {"z": ([], 0.3), "x": (["z"], [0.2, 0.9]), "y": (["x", "z"], [[0.1, 0.5], [0.4, 0.8]])}
    return Network({name: binary(*table) for name, table in tables.items()})


def test_the_front_door_formula_differs_from_conditioning_on_a_model_and_on_a_table():
    network, estimand = front_door_network(), ppl.identify(FRONT_DOOR, "P(y | do(x))")
    joint = ppl.infer(network).marginal("x", "m", "y")
    rows = np.repeat(list(joint), np.round(1000 * np.array(list(joint.values()))).astype(int), axis=0)
    assert (estimand.strategy, estimand.through) == ("front_door", ("m",))
    for source in network, ppl.infer(network), dict(zip("xmy", rows.T.astype(float), strict=True)):
        assert estimand.evaluate(source, y=1, x=1) == approx(0.28)
        assert estimand.evaluate(source, {"x": 0}) == approx({0: 0.78, 1: 0.22})
    assert ppl.identify(FRONT_DOOR, "P(y=1 | x=1)").evaluate(network) == approx(0.38)
    assert ppl.identify(FRONT_DOOR, "E[y | do(x=1)] - E[y | do(x=0)]").evaluate(network) == approx(0.06)


@pytest.mark.parametrize(
    ("graph", "question", "formula"),
    [
        ("z -> x -> y; z -> y", "P(y | do(x))", "Σ_z P(y | x, z) P(z)"),
        ("z -> x -> y; z -> y", "E[y | do(x=1)]", "Σ_z E[y | x=1, z] P(z)"),
        ("z -> x -> y; z -> y", "P(y | do(x), z)", "P(y | z, x)"),
        ("x -> m -> y", "P(y | do(x))", "P(y | x)"),
        ("y -> x", "P(y | do(x))", "P(y)"),
        (FRONT_DOOR, "P(y=1 | do(x=0))", "Σ_m P(m | x=0) Σ_x' P(y=1 | x', m) P(x')"),
        ("a -> z -> b -> y; z <-> y; a -> y", "P(y | do(a, b))", "Σ_z P(y | a, b, z) P(z | a)"),
        ("a -> x -> y; b -> z; a <-> {y b z}; b <-> x", "P(y, z | do(x))", "P(z) Σ_a P(y | x, a) P(a)"),
        ('"dose (mg)" -> y', 'P(y | do("dose (mg)"))', 'P(y | "dose (mg)")'),
    ],
)
def test_formulas_print_simplified(graph, question, formula):
    assert str(ppl.identify(graph, question)).split(" = ")[1] == formula


def test_the_napkin_needs_a_ratio():
    estimand = ppl.identify(NAPKIN, "P(y | do(x))")
    assert estimand.strategy == "do_calculus"
    assert "[Σ_w P(y | x, w, z) P(x | w, z) P(w)] / [Σ_w P(x | w, z) P(w)]" in str(estimand)
    assert r"\frac{" in estimand.to_latex()


def test_names_stay_text_in_latex():
    latex = ppl.identify(Graph(directed=[("a_$\\", "y")]), r'P(y | do("a_$\\"))').to_latex()
    assert latex.endswith(r"= P(y \mid \text{a\_\$\textbackslash{}})")


def test_a_refusal_shows_the_hedge_and_the_way_out():
    with pytest.raises(ppl.NotIdentifiable, match=r"hedge x -> y; x <-> y.*'u'.*instrument 'z'") as refusal:
        ppl.identify("z -> x -> y -> d; x <- u -> y", "P(y | do(x))", hidden=["u"])
    assert pickle.loads(pickle.dumps(refusal.value)).hedge == Graph("x -> y; x <-> y")


def test_conditioning_can_make_or_break_identification():
    graph = Graph("x -> z -> y; x <-> z")
    assert str(ppl.identify(graph, "P(y | do(x), z)")).endswith("= P(y | z)")
    with pytest.raises(ppl.NotIdentifiable):
        ppl.identify(graph, "P(y | do(x))")


def test_conditions_come_after_the_intervention():
    network = confounded()
    assert ppl.identify(network, "P(z=1 | do(x=1), y=1)").evaluate(network) == approx(6 / 13)
    assert ppl.identify(network, "P(y=1 | do(x=1))").evaluate(network) == approx(0.52)


def test_a_value_that_needs_unseen_cases_is_refused_but_one_that_does_not_is_given():
    network = confounded().replace("x", binary(["z"], [0.2, 1.0]))
    estimand = ppl.identify(network, "P(y=1 | do(x))")
    assert estimand.evaluate(network, x=1) == approx(0.52)
    with pytest.raises(ppl.NotIdentifiable, match=r"x=0, z=1.*overlap"):
        estimand.evaluate(network, x=0)
    assert estimand.evaluate(network.replace("z", binary([], 0.0)), x=0) == approx(0.1)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: ppl.identify(FRONT_DOOR, "P(y | do(X))"), "no node named 'X'. Did you mean 'x'"),
        (lambda: ppl.identify(FRONT_DOOR, "P(y | do(x))", hidden=["u"]), "no node named 'u'"),
        (lambda: ppl.identify(FRONT_DOOR, "P(y | do(x))", hidden=["x"]), "'x', which is hidden"),
        (lambda: ppl.identify(FRONT_DOOR, "P(y | do(y))"), "'y' twice"),
        (lambda: ppl.identify(FRONT_DOOR, "P(y[x=1]=1)"), "counterfactuals"),
        (lambda: ppl.identify("x -- y", "P(y | do(x))"), "direction"),
        (
            lambda: ppl.identify(FRONT_DOOR, "P(y | do(x))").evaluate(front_door_network(), y=1),
            "value for 'x'",
        ),
        (lambda: ppl.identify(FRONT_DOOR, "P(y | do(x))").evaluate(front_door_network(), x=2), "no state 2"),
        (lambda: ppl.identify(FRONT_DOOR, "P(y | do(x=1))").evaluate(front_door_network(), x=0), "already"),
        (
            lambda: ppl.identify(FRONT_DOOR, "P(y | do(x=1))").evaluate({"x": [1], "y": [1]}),
            "column named 'm'",
        ),
        (lambda: ppl.identify("x -> y", "P(y | do(x=1))").evaluate({"x": [1, 1], "y": [1, None]}), "missing"),
        (lambda: FRONT_DOOR.adjustment_sets("x", "x"), "both treatment and outcome"),
    ],
)
def test_bad_questions_are_named(ask, message):
    with pytest.raises(ppl.Error, match=message):
        ask()


def test_every_set_but_the_lone_collider_adjusts():
    graph = Graph("A -> X -> Y; A -> M <- B -> Y")
    assert ["".join(sorted(nodes)) for nodes in graph.adjustment_sets("X", "Y")] == [
        *("", "A", "B", "AB", "AM", "BM", "ABM")
    ]
    assert graph.adjustment_sets("X", "Y", hidden=["A", "B"]) == [set()]
    assert graph.adjustment_sets("X", "Y", kind="efficient") == [{"B"}]
    assert not graph.is_adjustment_set("X", "Y", ["M"])


def test_too_many_sets_are_refused_before_they_are_listed():
    graph = Graph(directed=[("x", "y"), ("z", "x"), ("z", "y"), *(("z", f"leaf{k}") for k in range(60))])
    with pytest.raises(ppl.TooLarge, match="minimal"):
        graph.adjustment_sets("x", "y")
    assert graph.adjustment_sets("x", "y", kind="minimal") == [{"z"}]


def test_instruments_may_need_conditions():
    assert Graph("Z -> X -> M -> Y; X -> Y; X <- U -> Y").instruments("X", "Y", hidden=["U"]) == {"Z": set()}
    assert Graph("z <- w -> y; z -> x -> y; x <-> y").instruments("x", "y") == {"z": {"w"}}
    assert Graph("z -> x -> y; z -> y; x <-> y").instruments("x", "y") == {}


def test_the_rules_of_do_calculus_derive_the_front_door():
    assert FRONT_DOOR.rule_applies(2, "m", "x")
    assert FRONT_DOOR.rule_applies(2, "y", "m", do="x")
    assert FRONT_DOOR.rule_applies(3, "y", "x", do="m")
    assert FRONT_DOOR.rule_applies(2, "y", "m", given="x")
    assert not FRONT_DOOR.rule_applies(2, "y", "x")
    assert not FRONT_DOOR.rule_applies(1, "y", "x", do="m")
    assert Graph("x -> m -> y").rule_applies(1, "y", "x", given="m")
    assert not Graph("z -> w; z <-> y").rule_applies(3, "y", "z", given="w")


def test_a_long_sequence_of_treatments_is_summed_by_elimination():
    """The joint of its 60 variables would not fit in memory."""
    generator, tables = np.random.default_rng(0), {}
    for step, kind in product(range(30), "xy"):
        parents = [f"y{step - 1}"] * bool(step) + [f"x{step}"] * (kind == "y")
        tables[f"{kind}{step}"] = binary(parents, generator.uniform(0.1, 0.9, [2] * len(parents)))
    network = Network(tables)
    text = f"P(y29=1 | do({', '.join(f'x{step}=1' for step in range(30))}))"
    assert ppl.identify(network, text).evaluate(network) == approx(ppl.query(network, text))


def test_a_programs_latent_row_sites_are_hidden_but_functions_of_seen_ones_confound_nothing():
    def model(w, x=None, y=None):
        slope = ppl.sample("slope", ppl.dist.Normal(0, 1))
        with ppl.plate("row", len(w)):
            u = ppl.sample("u", ppl.dist.Normal(0, 1))
            x = ppl.observe("x", ppl.dist.Normal(u + w, 1), x)
            ppl.observe("y", ppl.dist.Normal(slope * x + u, 1), y)

    def scored(w, x, y):
        with ppl.plate("row", len(w)):
            score = ppl.deterministic("score", 2 * ppl.observe("w", ppl.dist.Normal(0, 1), w))
            x = ppl.observe("x", ppl.dist.Normal(score, 1), x)
            ppl.observe("y", ppl.dist.Normal(x + score, 1), y)

    data = dict(zip("wxy", np.random.default_rng(0).normal(size=(3, 50)), strict=True))
    for known in data, {"w": data["w"]}:
        with pytest.raises(ppl.NotIdentifiable, match=r"Measure 'u'.*instrument 'w'"):
            ppl.identify(model, "E[y | do(x)]", data=known)
    graph = ppl.graph(model, data)
    assert (graph.hidden, graph.adjustment_sets("x", "y")) == ({"u"}, [])
    with pytest.raises(ppl.NotIdentifiable):
        ppl.identify(graph, "E[y | do(x)]")
    assert ppl.identify(scored, "E[y | do(x)]", data=data).through == ("w",)
    assert ppl.effect(data, scored, "x", "y").adjust == ("w",)


def test_identification_and_estimation_never_import_jax():
    script = """
import sys, ppl
x, y = ppl.Table([0, 1], [], [0.5, 0.5]), ppl.Table([0, 1], ["x"], [[1, 0], [0, 1]])
network = ppl.Network({"x": x, "y": y})
assert ppl.identify(network, "P(y=1 | do(x=1))").evaluate(network) == 1
ppl.effect({"x": [0, 0, 1, 1], "y": [1, 2, 3, 5]}, network, "x", "y")
assert not {"jax", "pandas", "networkx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
