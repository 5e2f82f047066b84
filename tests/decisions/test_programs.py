import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from models.oil import oil
from ppl import dist


def wildcat():
    has_oil = ppl.sample("oil", dist.Bernoulli(0.3))
    drill = ppl.decide("drill", ["no", "yes"])
    ppl.utility("profit", drill * jnp.where(has_oil, 100, -30))


def venture(cost=5.0, knows=("test", "result"), test_knows=(), branches=False):
    good = ppl.sample("good", dist.Bernoulli(0.4))
    test = ppl.decide("test", ["no", "yes"], knows=test_knows)
    if not branches:
        probs = jnp.array([[[1, 0, 0], [1, 0, 0]], [[0, 0.2, 0.8], [0, 0.9, 0.1]]])[test, good]
        ppl.sample("result", dist.Categorical(probs, states=["none", "pos", "neg"]))
    elif test:
        ppl.sample("result", dist.Categorical([0.9, 0.1] if good else [0.2, 0.8], states=["pos", "neg"]))
    act = ppl.decide("act", ["pass", "invest"], knows=knows)
    ppl.utility("cost", -cost * test)
    ppl.utility("gain", act * (150 * good - 50))


def test_drilling_is_worth_nine_and_knowing_twenty_one():
    solution = ppl.solve(wildcat)
    assert (solution.expected_utility, solution.policy["drill"], solution.stderr) == (
        pytest.approx(9),
        "yes",
        0,
    )
    assert ppl.value_of_information(wildcat, "oil", before="drill") == pytest.approx(21)
    assert ppl.solve(wildcat, given={"oil": 0}).policy["drill"] == "no"
    assert ppl.query(wildcat, "E[profit | do(drill=yes)]") == pytest.approx(9)
    with pytest.raises(ppl.ModelError, match="'profit' depends on the decisions 'drill'"):
        ppl.query(wildcat, "E[profit]")


def test_the_wildcatter_tests_first():
    solution = ppl.solve(oil)
    assert solution.alternatives == pytest.approx({"no": 20, "yes": 22.5})
    assert solution.policy["drill"]["yes", "diffuse"] == "no"


@pytest.mark.parametrize("branches", [False, True])
def test_a_sequence_of_decisions(branches):
    def value(**data):
        return ppl.solve(venture, {"branches": branches, **data}).expected_utility

    assert ppl.query(venture, "P(good=1)", {"branches": branches}) == pytest.approx(0.4)
    solution = ppl.solve(venture, {"branches": branches})
    assert (solution.expected_utility, solution.policy["test"]) == (pytest.approx(25), "yes")
    untested = ("no", None if branches else "none")
    assert solution.policy["act"] == {("yes", "pos"): "invest", ("yes", "neg"): "pass", untested: "invest"}
    assert [value(cost=25.0), value(knows=("test",)), value(knows=("good",))] == pytest.approx([10, 10, 40])
    gain = ppl.value_of_information(
        venture, "good", before="act", accuracy=0.9, data={"branches": branches, "cost": 99.0}
    )
    assert gain == pytest.approx(0.36 * 100 - 0.06 * 50 - 10)
    with pytest.raises(ppl.ModelError, match=r"'test'.*'result'.*cycle"):
        value(test_knows=("result",))
    with pytest.raises(ppl.ModelError, match="Did you mean 'result'"):
        value(knows=("reslut",))


def launch(sales, branches=False):
    demand = ppl.sample("demand", dist.Normal(0, 1))
    with ppl.plate("shop", len(sales)):
        ppl.observe("sales", dist.Normal(demand, 1), sales)
    size = ppl.decide("size", ["none", "small", "large"])
    if not branches or size:
        ppl.utility("profit", size * demand - 0.3 * size**2)


def test_the_best_action_under_a_posterior():
    data = {"sales": np.array([0.2, 1.4, 0.8])}
    mean, sd = 0.6, 0.5
    with pytest.warns(UserWarning, match="'size' are open"):
        posterior = ppl.infer(launch, data, seed=0)
    solution = ppl.solve(posterior)
    assert solution.policy["size"] == "small"
    assert solution.stderr == pytest.approx(sd / np.sqrt(4000), rel=0.2)
    assert solution.expected_utility == pytest.approx(mean - 0.3, abs=4 * solution.stderr)
    assert ppl.solve(posterior.predict()).alternatives == pytest.approx(solution.alternatives)
    branching = ppl.solve(launch, data | {"branches": True})
    assert branching.alternatives == pytest.approx(
        {"none": 0, "small": 0.3, "large": 0}, abs=8 * solution.stderr
    )
    assert "'size' were taken at random" in posterior.explain()
    informed = stats.norm(mean, sd).expect(lambda d: max(0, d - 0.3, 2 * d - 1.2))
    assert ppl.value_of_information(posterior, "demand") == pytest.approx(informed - 0.3, abs=0.02)


def test_information_between_normal_sites():
    def model():
        ppl.sample("y", dist.Normal(2 * ppl.sample("x", dist.Normal(0, 1)), 1))

    assert ppl.value_of_information(model, "y", target="x") == pytest.approx(np.log(5) / 2)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda: ppl.decide("d", "ab"), "list of options"),
        (lambda: ppl.decide("d", 2, knows=[ppl.sample("z", dist.Bernoulli(0.5))]), "by name"),
        (lambda: ppl.decide("d", 2), "no utility"),
        (lambda: ppl.utility("u", jnp.log(ppl.decide("d", 2))), "NaN or infinite"),
    ],
)
def test_slips_are_named(statement, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.solve(statement)
