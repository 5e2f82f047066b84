import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ppl
from models.sprinkler import sprinkler
from ppl import dist

exactly = pytest.mark.parametrize(
    "engine", [ppl.Exact(), ppl.Enumerate()], ids=["elimination", "enumeration"]
)


def close(expected):
    return pytest.approx(expected, abs=1e-12)


@exactly
def test_sprinkler(engine):
    def chance(name, **question):
        return ppl.infer(sprinkler, engine=engine, **question).marginal(name)[1]

    wet = ppl.infer(sprinkler, given={"wet": 1}, engine=engine)
    assert np.exp(wet.log_evidence) == close(0.6471)
    found = {name: marginal[1] for name, marginal in wet.marginals().items()}
    assert found == close({"cloudy": 0.3726 / 0.6471, "sprinkler": 0.2781 / 0.6471, "rain": 0.4581 / 0.6471})
    assert chance("sprinkler", given={"wet": 1, "rain": 1}) == close(0.0891 / 0.4581)
    assert chance("wet", given={"sprinkler": 1}) == close(0.927)
    assert [chance(name, do={"sprinkler": 1}) for name in ("wet", "cloudy")] == close([0.945, 0.5])
    assert wet.mode() == ({"cloudy": 1, "sprinkler": 0, "rain": 1}, close(np.log(0.324)))
    assert wet.marginal("sprinkler", "rain")[1, 1] == close(0.0891 / 0.6471)
    assert wet.draws("rain").mean() == pytest.approx(found["rain"], abs=5 * 0.5 / np.sqrt(4000))


@exactly
def test_alarm(engine):
    def alarm():
        burglary, earthquake = (ppl.sample(name, dist.Bernoulli(0.05)) for name in "BE")
        ppl.deterministic("A", burglary | earthquake)

    assert ppl.infer(alarm, given={"A": 1}, engine=engine).marginal("B")[1] == close(0.05 / 0.0975)
    assert ppl.infer(alarm, given={"A": 1, "E": 1}, engine=engine).marginal("B")[1] == close(0.05)


@exactly
def test_telephone(engine):
    def telephone():
        heard = ppl.sample("A", dist.Bernoulli(0.5))
        for name in "BC":
            heard = ppl.sample(name, dist.Bernoulli(jnp.where(heard, 0.8, 0.2)))

    assert ppl.infer(telephone, given={"C": 1}, engine=engine).marginal("A")[1] == close(0.68)


@exactly
def test_thousands_of_observations_do_not_underflow(engine):
    y = np.random.default_rng(0).normal(0.5, 1, 5000)

    def model():
        z = ppl.sample("z", dist.Bernoulli(0.3))
        ppl.observe("up", dist.Normal(3 * z, 1), y)
        ppl.observe("down", dist.Normal(3 - 3 * z, 1), y + 1e-4)

    joint = [
        np.log(p) + stats.norm.logpdf([y - 3 * z, y + 1e-4 - 3 + 3 * z]).sum()
        for z, p in enumerate([0.7, 0.3])
    ]
    posterior = ppl.infer(model, engine=engine)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(joint), rel=1e-13)
    assert posterior.marginal("z")[1] == pytest.approx(special.softmax(joint)[1], rel=1e-8)


@exactly
def test_impossible_evidence_names_the_sites(engine):
    def model():
        a, b, _ = (ppl.sample(name, dist.Bernoulli(0.5)) for name in "ABW")
        ppl.deterministic("C", a & b)

    with pytest.raises(ppl.ImpossibleEvidence, match=r"'A'.*'C'"):
        ppl.infer(model, given={"A": 0, "C": 1}, engine=engine)


@exactly
def test_a_range_may_depend_on_another_site(engine):
    def model():
        n = ppl.sample("n", dist.DiscreteUniform(1, 3))
        k = ppl.sample("k", dist.Binomial(n, 0.5))
        ppl.observe("y", dist.Bernoulli(k / n), 1)

    assert ppl.infer(model, engine=engine).mean("k") == close(1.5)


def test_a_long_chain_of_deterministic_sites_is_cheap():
    def model():
        parity = 0
        for index in range(40):
            parity = ppl.deterministic(f"p{index}", parity ^ ppl.sample(f"b{index}", dist.Bernoulli(0.1)))

    assert ppl.infer(model).marginal("p39")[1] == close((1 - 0.8**40) / 2)


def branching():
    if ppl.sample("coin", dist.Bernoulli(0.4)):
        rate = [1.0, 2.0][ppl.sample("kind", dist.Bernoulli(0.5))]
    else:
        rate = {0: 3.0, 1: 4.0}[ppl.sample("other", dist.Bernoulli(0.5))]
    ppl.sample("count", dist.Poisson(rate))


def test_python_control_flow_is_enumerated_and_the_line_named():
    posterior = ppl.infer(branching, given={"count": 2})
    joint = np.array([0.2, 0.2, 0.3, 0.3]) * stats.poisson.pmf(2, [1, 2, 3, 4])
    expected = joint / joint.sum()
    assert posterior.marginal("kind") == close({0: expected[0], 1: expected[1], None: expected[2:].sum()})
    assert 'if ppl.sample("coin"' in posterior.explain()
    with pytest.raises(ppl.ModelError, match="Enumerate"):
        ppl.infer(branching, engine=ppl.Exact())


def test_a_model_that_branches_can_be_simulated():
    assert ppl.simulate(branching, draws=400, seed=0).mean("count") == pytest.approx(2.7, abs=4 * 2 / 20)


def geometric(stop, depth=0):
    return depth if ppl.sample(f"stop{depth}", dist.Bernoulli(stop)) else geometric(stop, depth + 1)


def test_unbounded_recursion_ends_when_nothing_is_left():
    def model():
        ppl.observe("y", dist.Poisson(ppl.deterministic("n", geometric(0.4)) + 0.5), 3)

    n = np.arange(200)
    weights = 0.4 * 0.6**n * stats.poisson.pmf(3, n + 0.5)
    posterior = ppl.infer(model)
    assert (posterior.mean("n"), posterior.log_evidence) == close(
        (np.average(n, weights=weights), np.log(weights.sum()))
    )


def test_an_unbounded_count_is_enumerated():
    def model():
        ppl.observe("seen", dist.Binomial(ppl.sample("n", dist.Poisson(100)), 0.3), 40)

    assert ppl.infer(model).mean("n") == pytest.approx(40 + 70, abs=1e-9)


def test_enumeration_stops_at_its_budget():
    def model():
        for index in range(30):
            bool(ppl.sample(f"b{index}", dist.Bernoulli(0.5)))

    with pytest.raises(ppl.TooLarge, match="budget of 2000"):
        ppl.infer(model, engine=ppl.Enumerate(budget=2000))


def test_python_may_read_what_the_data_decide():
    def model(flag, g):
        with ppl.plate("group", int(jnp.max(g)) + 1):
            ppl.sample("z", dist.Bernoulli(0.9 if ppl.observe("flag", dist.Bernoulli(0.5), flag) else 0.1))

    posterior = ppl.infer(lambda g: ppl.sample("z", dist.Bernoulli(0.1 * int(jnp.max(g)))), {"g": [1, 2]})
    assert posterior.mean("z") == close(0.2)
    posterior = ppl.infer(model, {"flag": [1], "g": [0]}, engine=ppl.Exact())
    assert posterior.mean("z") == close([0.9])


def test_evidence_rules_out_the_runs_that_lack_its_site():
    posterior = ppl.infer(branching, given={"kind": 1, "count": 0})
    assert posterior.marginal("coin")[1] == close(1)
    assert posterior.log_evidence == close(np.log(0.2) - 2)
