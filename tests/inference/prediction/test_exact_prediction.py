import math
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

import ppl
from ppl import Network, Table, dist


def bit(parents, ones):
    return Table([0, 1], parents, np.stack([1 - np.array(ones), ones], axis=-1))


NETWORK = Network(
    {
        "Z": bit([], 0.3),
        "X": bit(["Z"], [0.2, 0.9]),
        "Y": bit(["X", "Z"], [[0.1, 0.5], [0.4, 0.8]]),
        "D": bit(["Y"], [0.25, 0.75]),
    }
)


def program(w=None):
    z = ppl.sample("Z", dist.Bernoulli(0.3))
    x = ppl.sample("X", dist.Bernoulli(0.2 + 0.7 * z))
    y = ppl.sample("Y", dist.Bernoulli(0.1 + 0.3 * x + 0.4 * z))
    ppl.sample("D", dist.Bernoulli(0.25 + 0.5 * y))
    ppl.observe("w", dist.Bernoulli(0.5), w)


both = pytest.mark.parametrize("model", [NETWORK, program], ids=["network", "program"])


def near(chance, count):
    return approx(chance, abs=4 * math.sqrt(chance * (1 - chance) / count))


@both
def test_a_prediction_with_nothing_seen_is_exact_and_keeps_the_other_draws(model):
    prior = ppl.infer(model, seed=0)
    treated, untreated = prior.predict(do={"X": 1}), prior.predict(do={"X": 0})
    assert treated.marginal("Y")[1] == approx(0.52)
    assert treated.update(given={"D": 1}).marginal("Y")[1] == approx(13 / 17)
    assert ppl.query(prior, "P(Y=1 | do(X=1), D=1)") == approx(13 / 17)
    assert (treated.draws("Z") == prior.draws("Z")).all()
    assert (treated.draws("Y") >= untreated.draws("Y")).all()
    assert treated.draws("Y").mean() == near(0.52, 4000)


@both
def test_the_evidence_of_a_conditioned_model_follows_the_intervention(model):
    assert ppl.query(ppl.condition(model, {"D": 1}), "P(Y=1 | do(X=1))") == approx(13 / 17)
    with ppl.condition({"D": 1}):
        assert ppl.query(model, "P(Y=1 | do(X=1))") == approx(13 / 17)
    with pytest.raises(ppl.ModelError, match="observed"):
        ppl.query(ppl.condition(model, {"D": 1}), "P(Y=1 | do(D=0))")


def test_it_does_so_beside_data_too():
    found = ppl.query(ppl.condition(program, {"D": 1}), "P(Y=1 | do(X=1))", {"w": 1})
    assert found == near(13 / 17, 2000)


def test_a_network_learns_and_then_predicts_exactly():
    fit = ppl.infer(NETWORK, given={"D": 1}, seed=0)
    z = fit.marginal("Z")[1]
    treated = fit.predict(do={"X": 1})
    y = 0.4 + 0.4 * z
    assert {name: each[1] for name, each in treated.marginals().items()} == approx(
        {"Z": z, "Y": y, "D": 0.25 + 0.5 * y}
    )
    assert treated.draws("Y").mean() == near(y, 4000)
    assert (treated.draws("Z") == fit.draws("Z")).all()
    assert treated.mode(["Z"]) == ({"Z": int(z > 0.5)}, approx(math.log(max(z, 1 - z))))
    assert treated.update(given={"Y": 1}).log_evidence == approx(math.log(y))
    assert fit.predict().marginal("D")[1] == approx(0.25 + 0.5 * fit.marginal("Y")[1])


def test_a_function_acts_on_the_value_that_was_learned():
    fit = ppl.infer(NETWORK, given={"D": 1}, seed=0)
    flipped = fit.predict(do={"X": lambda x: 1 - x})
    assert flipped.marginal("X")[1] == approx(fit.marginal("X")[0])
    assert (flipped.draws("X") == 1 - fit.draws("X")).all()


def test_a_simulated_network_forgets_its_evidence_and_can_predict():
    runs = ppl.simulate(ppl.condition(NETWORK, {"D": 1}), draws=20_000, seed=0)
    assert runs.draws("Y").shape == (1, 20_000)
    assert runs.marginal("Y")[1] == near(0.343, 20_000)
    assert ppl.query(runs, "P(Y=1 | do(X=1))") == near(0.52, 20_000)
    assert ppl.simulate(NETWORK, do={"X": 0}, seed=0).marginal("Y")[1] == near(0.22, 1000)


def test_a_noisy_or_of_many_parents_is_drawn_without_its_table():
    causes = {f"c{i}": bit([], 0.1) for i in range(80)}
    network = Network(causes | {"e": Table.noisy_or([0, 1], list(causes), [0.1] * 80, leak=0.2)})
    assert ppl.simulate(network, draws=10_000, seed=0).marginal("e")[0] == near(0.8 * 0.99**80, 10_000)


def test_a_markov_network_cannot_be_simulated():
    with pytest.raises(ppl.ModelError, match="parents first"):
        ppl.simulate(Network.from_factors({"a": [0, 1]}, [(["a"], [1, 2])]))


def test_simulating_a_network_imports_no_jax():
    script = (
        "import ppl, sys; network = ppl.Network({'a': ppl.Table([0, 1], [], [0.5, 0.5])});"
        "ppl.simulate(network).predict(do={'a': 1}).draws('a'); sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_expectations_in_a_linear_gaussian_program_are_exact():
    def chain():
        a = ppl.sample("a", dist.Normal(1, 1))
        b = ppl.sample("b", dist.Normal(2 * a, 1))
        ppl.sample("c", dist.Normal(a + 3 * b, 1))

    for asked in (chain, ppl.infer(chain, seed=0)):
        assert ppl.query(asked, "E[c - a | do(b=2)]") == approx(6, abs=1e-12)
        assert ppl.query(asked, "E[a | do(b=2), c=9]") == approx(2, abs=1e-12)
        assert ppl.query(asked, "E[a | b=4]") == approx(1.8, abs=1e-12)
