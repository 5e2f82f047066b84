import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import Network, Table, dist

ENGINES = [ppl.Gibbs(), ppl.BeliefPropagation(), ppl.MeanField()]
BITS = [0, 1]
every_engine = pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: type(engine).__name__)


def bernoulli(parents, ones):
    return Table(BITS, parents, np.stack([1 - np.array(ones), ones], -1))


CONFOUNDED = Network(
    {
        "Z": bernoulli([], 0.3),
        "X": bernoulli(["Z"], [0.2, 0.9]),
        "Y": bernoulli(["X", "Z"], [[0.1, 0.5], [0.4, 0.8]]),
        "D": bernoulli(["Y"], [0.25, 0.75]),
    }
)


@every_engine
def test_rare_evidence(engine):
    network = Network({"A": bernoulli([], 0.5), "B": bernoulli(["A"], [0.0001, 0.0002])})
    assert ppl.infer(network, given={"B": 1}, engine=engine).marginal("A")[1] == pytest.approx(2 / 3)


@every_engine
def test_a_locked_pair_is_fair(engine):
    def locked():
        a = ppl.sample("a", dist.Bernoulli(0.5))
        b = ppl.sample("b", dist.Bernoulli(1.0 * a))
        ppl.observe("noise", dist.Bernoulli(0.5 + 0.0 * b), 1)  # so that b is no afterthought

    posterior = ppl.infer(locked, engine=engine, seed=0)
    assert posterior.mean("a") == pytest.approx(0.5, abs=0.016)
    assert (posterior.draws("a") == posterior.draws("b")).all()


@every_engine
def test_an_exclusive_or_is_crossed(engine):
    states, differ = ["yes", "no"], np.array([[0.0, 1.0], [1.0, 0.0]])
    network = Network(
        {
            "A": Table(states, [], [0.3, 0.7]),
            "B": Table(states, [], [0.6, 0.4]),
            "C": Table(states, ["A", "B"], np.stack([differ, 1 - differ], -1)),
        }
    )
    posterior = ppl.infer(network, given={"C": "yes"}, engine=engine, seed=0)
    assert posterior.marginal("A")["yes"] == pytest.approx(2 / 9, abs=0.013)
    assert posterior.marginal("C") == {"yes": 1, "no": 0}
    assert list(posterior.marginals()) == ["A", "B"]


@every_engine
def test_evidence_is_seen_after_the_intervention(engine):
    posterior = ppl.infer(CONFOUNDED, do={"X": 1}, given={"Y": 1}, engine=engine, seed=0)
    assert posterior.marginal("Z")[1] == pytest.approx(6 / 13)
    assert posterior.marginal("D")[1] == pytest.approx(0.75)
    assert (posterior.draws("X") == 1).all()
    assert posterior.predict(do={"X": 0}).mean("Y") == pytest.approx(0.1 + 0.4 * 6 / 13, abs=0.03)


@pytest.mark.parametrize("engine", [*ENGINES[:2], ppl.MeanField(blocks=[["Z", "X"]])])
def test_virtual_evidence_is_a_likelihood(engine):
    posterior = ppl.infer(CONFOUNDED, given={"X": ppl.Likelihood([1, 4])}, engine=engine, seed=0)
    assert posterior.marginal("X")[1] == pytest.approx(164 / 223, abs=0.012)
    assert posterior.marginal("Z")[1] == pytest.approx(111 / 223, abs=0.012)


@every_engine
def test_impossible_evidence_is_named(engine):
    fair = bernoulli([], 0.5)
    network = Network({"A": fair, "B": fair, "W": fair, "C": bernoulli(["A", "B"], [[0.0, 0], [0, 1]])})
    with pytest.raises(ppl.ImpossibleEvidence, match=r"'A'.*'C'"):
        ppl.infer(network, given={"A": 0, "C": 1}, engine=engine)


@every_engine
def test_a_contradiction_round_a_loop_is_found(engine):
    differ = 1 - np.eye(2)
    triangle = Network.from_factors(
        dict.fromkeys("abc", BITS), [(list(pair), differ) for pair in ("ab", "bc", "ca")]
    )
    with pytest.raises(ppl.ImpossibleEvidence):
        ppl.infer(triangle, engine=engine)


@every_engine
def test_a_seed_fixes_the_draws(engine):
    first, again, other = (
        ppl.infer(CONFOUNDED, given={"D": 1}, engine=engine, seed=seed).draws("Z") for seed in (7, 7, 8)
    )
    assert (first == again).all() and (first != other).any()


@every_engine
def test_sites_without_tables_are_drawn_afterwards(engine):
    def model():
        with ppl.plate("row", 3):
            z = ppl.sample("z", dist.Bernoulli(0.5))
            ppl.observe("y", dist.Bernoulli(jnp.where(z, 0.9, 0.1)), np.array([1, 0, np.nan]))
            ppl.deterministic("spin", 2 * z - 1)
            ppl.sample("x", dist.Normal(z, 0.1))

    posterior = ppl.infer(model, engine=engine, seed=0)
    assert posterior.mean("z") == pytest.approx([0.9, 0.1, 0.5], abs=0.016)
    assert posterior.mean("spin") == pytest.approx([0.8, -0.8, 0], abs=0.032)
    assert posterior.mean("x") == pytest.approx([0.9, 0.1, 0.5], abs=0.035)
    assert "z[2]" in posterior.summary().index


@every_engine
def test_a_model_with_nothing_left_to_find(engine):
    everything = ppl.infer(CONFOUNDED, given=dict.fromkeys("ZXYD", 1), engine=engine)
    assert everything.marginals() == {} and everything.mean("Y") == 1
    prior = ppl.infer(lambda: ppl.sample("x", dist.Normal(3, 1)), engine=engine, seed=0)
    assert prior.mean("x") == pytest.approx(3, abs=0.07)


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_message_passing_names_a_continuous_site(engine):
    with pytest.raises(ppl.ModelError, match=r"finite discrete sites.*'mu'"):
        ppl.infer(
            lambda: ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)), 1), 0.0), engine=engine
        )


@pytest.mark.parametrize(
    "make",
    [
        lambda: ppl.Gibbs(draws=0),
        lambda: ppl.Gibbs(tolerance=0),
        lambda: ppl.BeliefPropagation(damping=1),
        lambda: ppl.BeliefPropagation(iterations=1.5),
        lambda: ppl.MeanField(blocks=["a", "b"]),
        lambda: ppl.infer(CONFOUNDED, engine=ppl.MeanField(blocks=[["X", "Yy"]])),
        lambda: ppl.infer(CONFOUNDED, engine=ppl.MeanField(blocks=[[("X", 3)]])),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ppl.ModelError):
        make()


def test_networks_never_import_jax():
    script = """
import sys, ppl
factors = [(list(pair), [[2, 1], [0, 2]]) for pair in ("ab", "bc", "ca")]
network = ppl.Network.from_factors(dict.fromkeys("abc", [0, 1]), factors)
for engine in None, ppl.Gibbs(), ppl.BeliefPropagation(), ppl.MeanField():
    ppl.infer(network, engine=engine).draws("a")
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
