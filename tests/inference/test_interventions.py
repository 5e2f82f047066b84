import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import dist

exactly = pytest.mark.parametrize("engine", [None, ppl.Enumerate()], ids=["elimination", "enumeration"])


def close(expected):
    return pytest.approx(expected, abs=1e-12)


def confounded():
    z = ppl.sample("Z", dist.Bernoulli(0.3))
    x = ppl.sample("X", dist.Bernoulli(0.2 + 0.7 * z))
    y = ppl.sample("Y", dist.Bernoulli(0.1 + 0.3 * x + 0.4 * z))
    ppl.sample("D", dist.Bernoulli(0.25 + 0.5 * y))


def chain():
    a = ppl.sample("A", dist.Normal(1, 1))
    b = ppl.sample("B", dist.Normal(2 * a, 1))
    ppl.sample("C", dist.Normal(a + 3 * b, 1))


def chance(name, model=confounded, **question):
    return ppl.infer(model, **question).marginal(name).get(1, 0)


@exactly
def test_an_intervention_is_the_truncated_factorisation(engine):
    assert [chance(name, do={"X": 1}, engine=engine) for name in "XZY"] == close([1, 0.3, 0.52])
    assert chance("Y", do={"X": 0}, engine=engine) == close(0.22)
    assert chance("Y", given={"X": 1}, engine=engine) == close(136 / 205)
    assert chance("Y", engine=engine) == close(0.343)


@exactly
def test_evidence_is_seen_after_the_intervention(engine):
    assert chance("Y", do={"X": 1}, given={"D": 1}, engine=engine) == close(13 / 17)
    assert chance("Z", do={"X": 1}, given={"Y": 1}, engine=engine) == close(6 / 13)


@exactly
def test_a_random_intervention_replaces_the_mechanism(engine):
    model = ppl.do(confounded, {"X": dist.Bernoulli(0.75)})
    assert [chance(name, model, engine=engine) for name in "XY"] == close([0.75, 0.445])
    assert chance("Z", model, given={"X": 1}, engine=engine) == close(0.3)


def test_simulation_follows_a_random_intervention():
    draws = ppl.simulate(confounded, do={"X": dist.Bernoulli(0.75)}, draws=10_000, seed=0)
    assert [draws.mean(name) for name in "XY"] == pytest.approx([0.75, 0.445], abs=4 * 0.005)


@exactly
def test_a_function_is_applied_to_the_natural_value(engine):
    assert chance("Y", do={"X": lambda x: 1 - x}, engine=engine) == close(0.1 + 0.3 * 0.59 + 0.4 * 0.3)


@exactly
def test_virtual_evidence_is_a_likelihood(engine):
    for weights in ({0: 0.2, 1: 0.8}, (1, 4)):
        given = {"X": ppl.Likelihood(weights)}
        assert [chance(name, given=given, engine=engine) for name in "XZ"] == close([164 / 223, 111 / 223])


@pytest.mark.parametrize("weights", [(0, 0), (-1, 2), (1, 2, 3)])
def test_bad_virtual_evidence_names_the_site(weights):
    with pytest.raises(ppl.DataError, match="'X'"):
        ppl.infer(confounded, given={"X": ppl.Likelihood(weights)})


def test_blocks_around_a_question_apply_to_it():
    with ppl.condition({"D": 1}), ppl.do({"X": 1}):
        assert chance("Y") == close(13 / 17)
    with ppl.handlers.scale(2.0):
        assert chance("x", lambda: ppl.sample("x", dist.Bernoulli(0.25))) == close(0.1)


@pytest.mark.parametrize("engine", [None, ppl.NUTS()], ids=["default", "nuts"])
def test_a_continuous_intervention_leaves_the_density_and_the_graph(engine):
    posterior = ppl.infer(chain, do={"B": 2}, engine=engine, seed=0)
    assert (posterior.draws("B") == 2).all()
    assert [posterior.mean("A"), posterior.mean("C")] == pytest.approx([1, 7], abs=4 * np.sqrt(2 / 2000))
    assert posterior.sd("C") == pytest.approx(np.sqrt(2), rel=0.08)
    assert set(ppl.graph(ppl.do(chain, {"B": 2})).directed_edges) == {("A", "C"), ("B", "C")}


@exactly
def test_do_on_a_deterministic_site_cuts_its_parents(engine):
    def model():
        either = ppl.deterministic(
            "either", ppl.sample("a", dist.Bernoulli(0.2)) | ppl.sample("b", dist.Bernoulli(0.3))
        )
        ppl.sample("alarm", dist.Bernoulli(0.1 + 0.8 * either))

    assert chance("a", model, given={"either": 1}, engine=engine) == close(0.2 / 0.44)
    assert chance("a", model, do={"either": 1}, given={"alarm": 1}, engine=engine) == close(0.2)
    assert chance("alarm", model, do={"either": 0}, engine=engine) == close(0.1)


@exactly
def test_a_part_of_a_plate_is_set_by_label(engine):
    def model():
        with ppl.plate("city", ["York", "Leeds"]):
            x = ppl.sample("x", dist.Bernoulli(0.25))
            ppl.sample("y", dist.Bernoulli(0.5 * x))

    np.testing.assert_allclose(chance("y", model, do={"x": ppl.at("Leeds", 1)}, engine=engine), [0.125, 0.5])
    np.testing.assert_allclose(chance("y", model, do={"x": 1}, engine=engine), [0.5, 0.5])


@exactly
def test_setting_one_step_of_a_scan_changes_only_the_future(engine):
    def model():
        def step(last, _):
            return ppl.sample("x", dist.Bernoulli(jnp.where(last, 0.9, 0.2))), None

        ppl.scan("time", step, 0, length=4)

    found = chance("x", model, do={"x": ppl.at(1, 1)}, engine=engine)
    np.testing.assert_allclose(found, [0.2, 1, 0.9, 0.83])


def test_an_argument_can_be_intervened_on():
    def model(dose):
        with ppl.plate("patient", len(dose)):
            ppl.sample("cured", dist.Bernoulli(np.minimum(dose, 1) / 2))

    data = {"dose": [0.0, 0.5]}
    np.testing.assert_allclose(chance("cured", model, data=data, do={"dose": 1}), [0.5, 0.5])
    np.testing.assert_allclose(chance("cured", model, data=data, do={"dose": lambda x: x + 0.2}), [0.1, 0.35])


@exactly
def test_named_states_are_never_positions(engine):
    def model():
        level = ppl.sample("level", dist.Categorical([0.2, 0.3, 0.5], states=[2, 1, 0]))
        ppl.sample("high", dist.Bernoulli(jnp.array([0.9, 0.5, 0.1])[level]))

    assert chance("high", model, do={"level": 2}, engine=engine) == close(0.9)
    assert chance("high", model, given={"level": "0"}, engine=engine) == close(0.1)
    assert ppl.infer(model, engine=engine).marginal("level") == close({2: 0.2, 1: 0.3, 0: 0.5})


@exactly
@pytest.mark.parametrize(("question", "name"), [({"do": {"x": 1}}, "x"), ({"given": {"Yy": 1}}, "Yy")])
def test_a_misspelt_name_is_an_error_that_lists_the_names(question, name, engine):
    with pytest.raises(ppl.ModelError, match=f"'{name}'.*Did you mean.*'Z', 'X', 'Y', 'D'"):
        ppl.infer(confounded, engine=engine, **question)


def test_other_misspellings():
    with pytest.raises(ppl.ModelError, match=r"'W'.*'Z', 'X', 'Y', 'D'"):
        ppl.infer(confounded).marginal("W")
    with pytest.raises(ppl.ModelError, match=r"'AA'.*'A'"):
        ppl.infer(chain, given={"C": 1.0}, engine=ppl.NUTS(init={"AA": 0}))
    with pytest.raises(TypeError, match="evidense"):
        ppl.infer(confounded, evidense={"X": 1})


def test_do_on_an_observed_site_points_to_predict():
    with pytest.raises(ppl.ModelError, match=r"'X'.*predict"):
        ppl.infer(ppl.condition(confounded, {"X": 1}), do={"X": 0})
    with pytest.raises(ppl.ModelError, match=r"'X'.*fixed by `do`"):
        ppl.infer(confounded, do={"X": 0}, given={"X": 0})


@exactly
def test_do_upstream_of_a_factor_is_refused(engine):
    def model():
        ppl.factor("tilt", 0.3 * ppl.sample("x", dist.Bernoulli(0.5)))

    with pytest.raises(ppl.ModelError, match=r"'x'.*'tilt'"):
        ppl.infer(model, do={"x": 1}, engine=engine)


@pytest.mark.parametrize("value", [2, 0.5, np.nan, [1, 0]])
def test_do_refuses_what_a_site_cannot_be(value):
    with pytest.raises(ppl.DataError, match="'X'"):
        ppl.infer(confounded, do={"X": value})


def graded():
    ppl.sample("grade", dist.Categorical([0.2, 0.3, 0.5], states=["low", "mid", "high"]))


@exactly
def test_do_cannot_leave_the_named_states(engine):
    raised = ppl.infer(graded, do={"grade": lambda v: jnp.minimum(v + 1, 2)}, engine=engine)
    assert raised.marginals() == {"grade": close({"low": 0, "mid": 0.2, "high": 0.8})}
    with pytest.raises(ppl.DataError, match=r"'grade'.*index 3"):
        ppl.infer(graded, do={"grade": lambda v: v + 1}, engine=engine)
    with pytest.raises(ppl.ModelError, match="same states"):
        ppl.infer(graded, do={"grade": dist.DiscreteUniform(1, 2)}, engine=engine)


def test_interventions_on_an_argument_apply_once_and_the_outer_one_last():
    def model(**data):
        ppl.deterministic("x", data["x"])

    assert ppl.infer(model, {"x": 1.0}, do={"x": lambda x: x + 1}).mean("x") == 2
    inner = ppl.do(lambda x: ppl.deterministic("y", x), {"x": 5.0})
    assert ppl.infer(inner, {"x": 1.0}, do={"x": 7.0}).mean("y") == 7
    assert ppl.infer(inner, {"x": 1.0}, do={"x": lambda x: 2 * x}).mean("y") == 10


def test_values_by_label_are_aligned_and_ambiguous_ones_refused():
    def model():
        with ppl.plate("ward", [2, 1]):
            ppl.sample("x", dist.Bernoulli(0.5))

    assert chance("x", model, do={"x": pd.Series({1: 1, 2: 0})}) == close([0, 1])
    assert chance("x", model, given={"x": {2: 1}}) == close([1, 0.5])
    with pytest.raises(ppl.DataError, match="label or a position"):
        ppl.infer(model, do={"x": ppl.at(2, 1)})
