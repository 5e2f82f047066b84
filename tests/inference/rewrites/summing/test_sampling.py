"""Summed sites under NUTS: answers, refusals, and what the compiled code looks like."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ppl
from models import change_point, mixture, regime_switching
from ppl import dist
from ppl.inference.mcmc.target import Target
from ppl.inference.problem import Problem
from ppl.inference.rewrites.summing import sum_out
from ppl.program import read_program
from ppl.program.structure import Structure


def assert_near(posterior, name, expected):
    assert abs(posterior.mean(name) - expected) < 4 * posterior.summary(name)["mcse"].item()


def shifted(law):
    z, mu = ppl.sample("z", law), ppl.sample("mu", dist.StudentT(1e9))
    ppl.observe("y", dist.Normal(mu + 3 * z, 1), 2.0)


def test_a_discrete_latent_is_summed_out_and_recovered():
    posterior = ppl.infer(lambda: shifted(dist.Bernoulli(0.3)), engine=ppl.NUTS(), seed=0)
    assert_near(posterior, "mu", 0.2864579)
    assert_near(posterior, "z", 0.4756947)
    assert "Summed out exactly, being finite: 'z'" in posterior.explain()


def test_an_unbounded_latent_is_refused():
    with pytest.raises(ppl.ModelError, match=r"'z'.*discrete and unbounded"):
        ppl.infer(lambda: shifted(dist.Poisson(3.0)), engine=ppl.NUTS())


def test_the_change_point_matches_its_closed_form():
    counts = change_point.simulated()["counts"]
    years, totals = np.arange(1, len(counts)), counts.cumsum()[:-1]
    shapes, rates = 1 + np.stack([totals, counts.sum() - totals]), 0.5 + np.stack([years, years[::-1]])
    probs = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(0))
    posterior = ppl.infer(change_point.change_point, {"counts": counts}, seed=0)
    assert_near(posterior, "change", probs @ years)
    assert_near(posterior, "early", probs @ (shapes / rates)[0])


def summed(model, data, values):
    program = Problem(model, data, {}, {}).program
    (removal,) = sum_out(program, program.relevant)
    return jax.jit(removal.log_marginal)(values)


def test_the_gallery_mixture_has_the_density_of_a_mixture():
    data, weights, means = mixture.simulated(), np.array([0.3, 0.5, 0.2]), np.array([-4.0, 0.1, 5.0])
    expected = np.log(stats.norm(means, 0.9).pdf(data["y"][:, None]) @ weights).sum()
    values = {"weights": weights, "means": means, "spread": 0.9}
    assert summed(mixture.mixture, data, values) == pytest.approx(expected)


def test_the_gallery_regimes_are_found():
    posterior = ppl.infer(regime_switching.regime_switching, regime_switching.simulated(), seed=0)
    assert (abs(posterior.mean("volatility") - [0.5, 2.5]) < 4 * posterior.sd("volatility")).all()
    truth = np.repeat([0, 1, 0, 1, 0], [80, 40, 100, 30, 50])
    assert abs(posterior.marginal("regime")["turbulent"] - truth).mean() < 0.05


def grouped(y, group):
    w = ppl.sample("w", dist.Normal(0, 1))
    with ppl.plate("group", 5):
        kind = ppl.sample("kind", dist.Bernoulli(0.4))
    with ppl.plate("row", len(y)):
        z = ppl.sample("z", dist.Bernoulli(logits=w * kind[group]))
        ppl.observe("y", dist.Normal(z * 2.0, 1), y)


def gradient(model, size, seed=0):
    generator = np.random.default_rng(seed)
    y, group = generator.normal(size=size), generator.integers(5, size=size)
    data = {"y": y, "group": group} if model is grouped else {"returns": y}
    return Target(Problem(model, data, {}, {}).program).block


@pytest.mark.parametrize("model", [grouped, regime_switching.regime_switching])
def test_the_gradient_has_one_form_for_all_data_and_sizes(model):
    block = gradient(model, 40)
    assert Structure(block).key == Structure(gradient(model, 40, seed=1)).key
    assert not {"sort", "cholesky", "pure_callback"} & {op.name for op in block.all_ops()}
    assert len(list(block.all_ops())) == len(list(gradient(model, 400).all_ops()))


def too_many_together(w):
    with ppl.plate("row", 40):
        ppl.observe("y", dist.Normal(w * ppl.sample("z", dist.Bernoulli(0.5)).sum(), 1), np.zeros(40))


def all_pairs(w):
    with ppl.plate("row", 30):
        z = ppl.sample("z", dist.Bernoulli(0.5))
    ppl.factor("pairs", w * z[:, None] * z)


def moving_support(w):
    x = ppl.sample("x", dist.Uniform(0, 1.0 + ppl.sample("z", dist.Bernoulli(0.5))))
    ppl.observe("y", dist.Normal(x + w, 1), 0.0)


def moving_least_count(w):
    n = ppl.sample("n", dist.Truncated(dist.Poisson(2.0), low=3 - 3 * ppl.sample("z", dist.Bernoulli(0.5))))
    ppl.observe("y", dist.Normal(n + w, 1), 0.0)


def range_set_by_a_continuous_site(w):
    z = ppl.sample("z", dist.DiscreteUniform(0, 1 + (w > 0)))
    ppl.observe("y", dist.Normal(z, 1), 0.0)


def index_past_the_end(w):
    with ppl.plate("row", 3):
        z = ppl.sample("z", dist.Categorical(np.array([0.5, 0.5 - 1e-9, 1e-9])))
        ppl.observe("y", dist.Normal(jnp.stack([w, -w])[z], 1), np.zeros(3))


def invalid_in_one_case(w):
    ppl.observe("y", dist.Normal(w, 1.5 - ppl.sample("z", dist.Binomial(2, 0.01))), 0.0)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (too_many_together, ppl.TooLarge, r"'y'.*40 of 'z'.*1\.1e\+12 cases"),
        (all_pairs, ppl.TooLarge, "30 of 'z'"),
        (moving_support, ppl.ModelError, "support of 'x'.*depends on 'z'.*SMC"),
        (moving_least_count, ppl.ModelError, "support of 'n'.*depends on 'z'"),
        (range_set_by_a_continuous_site, ppl.ModelError, "range of 'z'.*depends on 'w'"),
        (index_past_the_end, ppl.Error, "'y'.*index"),
        (invalid_in_one_case, ppl.Error, "scale"),
    ],
)
def test_what_cannot_be_summed_is_named(body, error, message):
    program = read_program(lambda: body(ppl.sample("w", dist.Normal(0, 1))), {})
    with pytest.raises(error, match=message):
        sum_out(program, program.relevant)


def test_a_range_that_moves_is_sampled_instead():
    posterior = ppl.infer(lambda: range_set_by_a_continuous_site(ppl.sample("w", dist.Normal(0, 1))), seed=0)
    with pytest.raises(ppl.ModelError, match="range of 'z'"):  # even where the prior of w is kept apart
        sum_out(posterior.origin.program, {"z", "y"})
    odds = (1 + np.exp(-0.5)) / 2  # of w > 0
    assert abs((posterior.draws("w") > 0).mean() - odds / (1 + odds)) < 4 * 0.5 / np.sqrt(2000)


def test_a_likelihood_is_summed_without_its_priors():
    program = Problem(mixture.mixture, mixture.simulated(), {}, {}).program
    assert sum_out(program, program.relevant - {"weights", "means", "spread"})


def test_a_location_may_depend_on_a_summed_site_when_the_support_does_not():
    def model():
        low, z = ppl.sample("low", dist.Normal(0, 1)), ppl.sample("z", dist.Bernoulli(0.25))
        ppl.observe("y", dist.Normal(ppl.sample("x", dist.Truncated(dist.Normal(z, 1), low=low)), 1), 0.0)

    expected = np.log((stats.norm([0, 1]).pdf(0.7) / stats.norm([0, 1]).sf(0.2)) @ [0.75, 0.25])
    assert summed(model, {}, {"low": 0.2, "x": 0.7}) == pytest.approx(expected)
