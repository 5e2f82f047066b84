import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Network, Table, dist
from ppl.inference import runner
from ppl.inference.importance.pool import Pool

ENGINES = [ppl.Importance(), ppl.Rejection()]
RARE = Network(
    {
        "A": Table([0, 1], [], [0.5, 0.5]),
        "B": Table([0, 1], ["A"], [[0.9999, 0.0001], [0.9998, 0.0002]]),
    }
)


def assert_near(estimate, truth, posterior, spread=0.5):
    assert np.all(np.abs(estimate - truth) <= 4 * spread / np.sqrt(posterior.diagnostics.ess) + 1e-12)


def assert_evidence(posterior, truth):
    assert abs(posterior.log_evidence - truth) <= 4 * posterior.diagnostics.log_evidence_error + 1e-9


def random_network(generator, size=9):
    nodes = {}
    for number in range(size):
        parents = [name for name in nodes if generator.random() < 0.35][-3:]
        states = list("abcde")[: generator.integers(1, 6)]
        shape = [len(nodes[parent].states) for parent in parents]
        nodes[f"v{number}"] = Table(states, parents, generator.dirichlet(np.ones(len(states)), shape))
    return Network(nodes)


def assert_like_exact(network, engine, **question):
    exact, sampled = ppl.infer(network, **question), ppl.infer(network, **question, engine=engine, seed=0)
    assert sampled.marginals().keys() == exact.marginals().keys()
    for name, marginal in exact.marginals().items():
        assert_near(np.array(list(sampled.marginal(name).values())), list(marginal.values()), sampled)
    assert_evidence(sampled, exact.log_evidence)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("seed", range(6))
def test_networks_agree_with_elimination(engine, seed):
    network = random_network(np.random.default_rng(seed))
    weights = ppl.Likelihood(1 + np.arange(len(network.states("v5"))))
    assert_like_exact(network, engine, given={"v8": "a", "v6": "a", "v5": weights}, do={"v2": "a"})


@pytest.mark.parametrize("engine", ENGINES)
def test_markov_networks_and_noisy_tables_agree_with_elimination(engine):
    generator, names = np.random.default_rng(0), list("abcdefgh")
    ring = [(pair, generator.uniform(1, 3, (2, 2))) for pair in zip(names, np.roll(names, 1), strict=True)]
    assert_like_exact(Network.from_factors(dict.fromkeys(names, (0, 1)), ring), engine, given={"c": 1})
    causes = dict.fromkeys(names, Table([0, 1], [], [0.8, 0.2]))
    noisy = Table.noisy_or([0, 1], names, np.linspace(0.2, 0.9, 8))
    assert_like_exact(Network({**causes, "y": noisy}), engine, given={"y": 1})


def test_weighting_copes_with_rare_evidence_and_rejection_says_what_it_kept():
    weighted = ppl.infer(RARE, given={"B": 1}, engine=ppl.Importance(), seed=0)
    assert_near(weighted.marginal("A")[1], 2 / 3, weighted)
    with pytest.warns(ppl.ConvergenceWarning, match=r"kept only \d+ of the 4000 .* 0\.01\d%"):
        kept = ppl.infer(RARE, given={"B": 1}, engine=ppl.Rejection(tries=4_000_000), seed=0)
    assert_near(kept.marginal("A")[1], 2 / 3, kept)
    assert kept.diagnostics.acceptance_rate == pytest.approx(0.00015, abs=4 * np.sqrt(0.00015 / 4e6))


def test_many_observed_children_do_not_underflow():
    children = {f"c{i}": Table([0, 1], ["A"], [[0.1, 0.9], [0.1001, 0.8999]]) for i in range(1000)}
    network = Network({"A": RARE.table("A"), **children})
    assert_like_exact(network, ppl.Importance(), given=dict.fromkeys(children, 0))


@pytest.mark.parametrize("engine", [ppl.Importance(1000), ppl.Rejection(tries=1000)])
def test_impossible_evidence_is_named(engine):
    network = RARE.replace("B", Table([0, 1], ["A"], np.eye(2)))
    with pytest.raises(ppl.ImpossibleEvidence, match=r"'A'.*'B'"):
        ppl.infer(network, given={"A": 0, "B": 1}, engine=engine)


def test_the_pool_stays_unbiased_when_it_overflows():
    generator, pool = np.random.default_rng(0), Pool(2000)
    for x in generator.normal(size=(50, 1000)):
        pool.add(x - 0.5, {"x": x}, generator)  # from N(0, 1) to N(1, 1)
    log_weights, rows = pool.kept()
    assert len(log_weights) == 2000
    assert np.exp(log_weights).sum() / pool.tried == pytest.approx(1, abs=4 / np.sqrt(1800))
    assert np.average(rows["x"], weights=np.exp(log_weights)) == pytest.approx(1, abs=4 / np.sqrt(1800))


def test_a_seed_fixes_the_result_whatever_the_threads(monkeypatch):
    def run(seed):
        return ppl.infer(RARE, engine=ppl.Importance(200_000), seed=seed).draws("A")

    first = run(1)
    monkeypatch.setattr(runner, "available_cores", lambda: 1)
    assert np.array_equal(first, run(1)) and not np.array_equal(first, run(2))


def test_a_network_is_sampled_without_jax():
    script = (
        "import sys, ppl; n = ppl.Network({'a': ppl.Table([0, 1], [], [0.5, 0.5])});"
        "ppl.infer(n, engine=ppl.Importance()).marginal('a'); assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def coin(heads=7):
    theta = ppl.sample("theta", dist.Beta(2, 2))
    ppl.observe("heads", dist.Binomial(10, theta), heads)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_conjugate_posterior_and_its_evidence(engine):
    posterior = ppl.infer(coin, engine=engine, seed=0)
    assert_near(posterior.mean("theta"), 9 / 14, posterior, stats.beta(9, 5).std())
    assert_evidence(posterior, np.log(16 / 143))
    assert list(posterior.summary().index) == ["theta"]
    with pytest.raises(ppl.ModelError, match="continuous"):
        posterior.marginal("theta")


def location(y):
    mu = ppl.sample("mu", dist.Normal(0, 1))
    seen = ppl.observe("y", dist.Normal(mu, 1), y)
    ppl.observe("z", dist.Normal(seen[1], 1), 2.0)


def nearby(y):
    ppl.sample("mu", dist.Normal(1.5, 1.0))


@pytest.mark.parametrize("engine", [*ENGINES, ppl.Importance(proposal=nearby)])
def test_continuous_evidence_with_a_gap_that_is_read(engine):
    data = {"y": [1, np.nan, 3]}
    exact, sampled = ppl.infer(location, data), ppl.infer(location, data, engine=engine, seed=0)
    assert_near(sampled.mean("mu"), exact.mean("mu"), sampled, exact.sd("mu"))
    assert_near(sampled.mean("y"), exact.mean("y"), sampled, exact.sd("y"))
    assert_evidence(sampled, exact.log_evidence)


def test_weights_that_few_draws_share_fail_the_checks():
    with pytest.warns(ppl.ConvergenceWarning, match="of the 5000 weighted draws count"):
        posterior = ppl.infer(location, {"y": [9, np.nan, 9]}, engine=ppl.Importance(5000), seed=0)
    assert posterior.diagnostics.pareto_k > 0.7


@pytest.mark.parametrize(
    ("name", "offer", "message"),
    [
        ("mu", dist.HalfNormal(1.0), "covers"),
        ("mu", dist.Normal(np.zeros(2), 1), "shape"),
        ("nu", dist.Normal(0, 1), "'mu'"),
    ],
)
def test_a_proposal_that_does_not_fit_is_refused(name, offer, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.infer(location, {"y": [1, 2]}, engine=ppl.Importance(proposal=lambda y: ppl.sample(name, offer)))


def test_a_factor_graph_with_a_scaled_prior_and_an_intervention():
    def model():
        push = ppl.sample("push", dist.Bernoulli(0.5))
        ppl.sample("echo", dist.Bernoulli(jnp.where(push, 0.9, 0.2)))
        spin = ppl.sample("spin", dist.Flat(states=["down", "level", "up"]))
        with ppl.handlers.scale(scale=2.0):
            other = ppl.sample("other", dist.Bernoulli(0.3))
        ppl.factor("coupling", 0.7 * spin * other)

    assert_like_exact(model, ppl.Importance(), do={"push": 1})


def test_a_model_that_branches_in_python():
    def model():
        if ppl.sample("x", dist.Uniform(0, 1)) < 0.25:
            ppl.observe("y", dist.Bernoulli(0.9), 1)
        else:
            ppl.observe("y", dist.Bernoulli(0.1), 1)

    posterior = ppl.infer(model, engine=ppl.Importance(1000), seed=0)
    assert_near(ppl.query(posterior, "P(x < 0.25)"), 0.75, posterior)
    assert_evidence(posterior, np.log(0.3))
