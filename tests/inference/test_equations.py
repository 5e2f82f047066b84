import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist


def test_a_sum_of_normals_is_conditioned_exactly():
    def model():
        a, b = ppl.sample("a", dist.Normal(1, 1)), ppl.sample("b", dist.Normal(0, 2))
        ppl.deterministic("total", a - 3 * b)
        ppl.deterministic("gap", a + b)

    posterior = ppl.infer(model, given={"total": 2.0})
    assert [posterior.mean("a"), posterior.mean("b")] == pytest.approx([1 + 1 / 37, -12 / 37])
    assert posterior.sd("a") == pytest.approx(np.sqrt(36 / 37))
    assert posterior.log_evidence == pytest.approx(stats.norm(1, np.sqrt(37)).logpdf(2))
    assert "'total' was solved for 'b'" in posterior.explain()
    both = posterior.update(given={"gap": 6.0})
    assert [both.mean("a"), both.mean("b")] == pytest.approx([5, 1])
    assert both.log_evidence == pytest.approx(
        stats.multivariate_normal([1, 1], [[37, -11], [-11, 5]]).logpdf([2, 6])
    )


def test_the_jacobian_weighs_the_other_sites():
    def model():
        noise = ppl.sample("noise", dist.Exponential(1.0))
        ppl.deterministic(
            "y", jnp.array([-1.0, 1.0, 4.0])[ppl.sample("k", dist.Categorical(np.ones(3) / 3))] * noise
        )

    weights = np.array([0, np.exp(-2), np.exp(-0.5) / 4])
    posterior = ppl.infer(model, given={"y": 2.0})
    assert list(posterior.marginal("k").values()) == pytest.approx(weights / weights.sum())


def test_a_line_may_pass_through_an_exponential():
    def model():
        k = ppl.sample("k", dist.Bernoulli(0.5))
        with ppl.plate("row", 2):
            ppl.deterministic("y", (1 + k) * jnp.exp(1 - 2 * ppl.sample("u", dist.Normal(0, 1))))

    y = np.array([0.5, 9.0])
    weights = np.array([stats.lognorm(2, scale=c * np.e).pdf(y).prod() / 2 for c in (1, 2)])
    posterior = ppl.infer(model, given={"y": y})
    assert posterior.log_evidence == pytest.approx(np.log(weights.sum()))
    assert posterior.mean("u") == pytest.approx((1 - np.log(y) + np.log(2) * weights[1] / weights.sum()) / 2)


def test_rows_with_gaps():
    def model():
        level = ppl.sample("level", dist.Normal(0, 1))
        with ppl.plate("row", 3):
            ppl.deterministic("y", level + 2 * ppl.sample("u", dist.Normal(0, 0.5)))

    posterior = ppl.infer(model, given={"y": [1.0, np.nan, 5.0]})
    assert posterior.mean("y") == pytest.approx([1, 2, 5])
    assert posterior.mean("u") == pytest.approx([-0.5, 0, 1.5])


def test_steps_of_a_scan():
    def model():
        def step(x, _):
            return ppl.deterministic("x", 0.5 * x + ppl.sample("u", dist.Normal(0, 1))), None

        ppl.scan("t", step, 0.0, length=3)

    assert ppl.infer(model, given={"x": [2.0, 1.0, 3.0]}).mean("u") == pytest.approx([2, 0, 2.5])


@pytest.mark.parametrize("formula", [jnp.square, lambda a: a + jnp.exp(a)])
def test_any_other_equation_is_refused(formula):
    def model():
        ppl.deterministic("y", formula(ppl.sample("a", dist.Normal(0, 1))))

    with pytest.raises(ppl.ModelError, match=r"'y'.*'a'.*noise"):
        ppl.infer(model, given={"y": 1.0})
