import numpy as np
import pytest
from scipy.stats import norm, truncnorm

import ppl
from ppl import dist


def network():
    a = ppl.sample("a", dist.Normal(0, 1))
    b = ppl.sample("b", dist.Normal(1 + 3 * a, 2))
    ppl.deterministic("total", a + b)
    ppl.sample("pair", dist.MultivariateNormal(b * np.array([1, 2]), np.array([[2, 1], [1, 3]])))


@pytest.fixture(scope="module")
def prior():
    return ppl.infer(network, seed=0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("P(a > 5)", norm.sf(5)),
        ("P(a <= -30)", norm.cdf(-30)),
        ("P(a > 0.5, a < 0.5001)", norm.cdf(0.5001) - norm.cdf(0.5)),
        ("P(abs(a - 0.5) < 0.0001)", norm.cdf(0.5001) - norm.cdf(0.4999)),
        ("P(a^2 > 36)", 2 * norm.sf(6)),
        ("P(a > 7 | a > 6)", norm.sf(7) / norm.sf(6)),
        ("P(a = 0)", 0),
        ("P(b > 20 | do(a=1))", norm.sf(8)),
        ("E[a | a > 6]", truncnorm(6, np.inf).mean()),
        ("E[exp(4 * a)]", np.exp(8)),
        ("E[max(a, 1)]", norm.cdf(1) + norm.pdf(1)),
        ("E[sqrt(a + 10)^2]", 10),
        ("P(a > b)", norm(1, 8**0.5).cdf(0)),
        ("P(b - a > 20 | b > a)", norm(1, 8**0.5).sf(20) / norm(1, 8**0.5).sf(0)),
        ("P(total > b + 2)", norm.sf(2)),
        ("P(sum(pair) > 3 * b + 1)", norm(0, 7**0.5).sf(1)),
        ("P(pair > b + 1)", norm([0, 1], [2**0.5, 4]).sf(1)),
    ],
)
def test_formulas_of_one_normal_number_are_exact(prior, text, expected):
    assert ppl.query(prior, text) == pytest.approx(expected, rel=1e-9, abs=0)


def test_formulas_of_two_normal_numbers_use_the_draws(prior):
    expected = 0.25 + np.arcsin(3 / 13**0.5) / (2 * np.pi)
    assert ppl.query(prior, "P(a > 0, b > 1)") == pytest.approx(expected, abs=4 * 0.5 / 4000**0.5)


def test_a_formula_that_is_often_undefined_is_refused(prior):
    with pytest.raises(ppl.ModelError, match="undefined"):
        ppl.query(prior, "E[log(a + 3)]")


def test_the_tails_of_a_mixture_are_exact():
    def model():
        with ppl.plate("row", 20):
            z = ppl.sample("z", dist.Bernoulli(0.3))
            x = ppl.sample("x", dist.Normal(3 * z, 1 + z))
            ppl.sample("w", dist.Normal(2 * x, 1))

    posterior, chances = ppl.infer(model, seed=0), np.array([0.7, 0.3])
    tails = chances * norm([0, 3], [1, 2]).sf([[15], [2]])
    assert ppl.query(posterior, "P(x > 15)") == pytest.approx(np.full(20, tails[0].sum()), rel=1e-9, abs=0)
    assert ppl.query(posterior, "P(z[1] = 1 | x[1] > 2)") == pytest.approx(tails[1, 1] / tails[1].sum())
    assert ppl.query(posterior, "P(w[2] > x[2])") == pytest.approx(
        chances @ norm([0, 3], np.sqrt([2, 5])).sf(0)
    )


def test_the_tails_of_a_resumed_filter_are_exact():
    def walk(y):
        def step(level, y):
            level = ppl.sample("level", dist.Normal(level, 1))
            ppl.observe("y", dist.Normal(level, 1), y)
            return level, None

        ppl.scan("time", step, 0.0, y)

    posterior = ppl.infer(walk, {"y": [1.0]}).update({"y": [2.0]})
    assert ppl.query(posterior, "P(level[1] > 8)") == pytest.approx(
        norm(1.4, 0.6**0.5).sf(8), rel=1e-9, abs=0
    )
