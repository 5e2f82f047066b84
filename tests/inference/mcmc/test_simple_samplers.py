import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.results.convergence import mcse_mean


def assert_moments(posterior, name, mean, variance):
    draws = posterior.draws(name).astype(float)
    for values, truth in ((draws, mean), ((draws - mean) ** 2, variance)):
        assert np.all(np.abs(values.mean((0, 1)) - truth) <= 4 * mcse_mean(values))


@pytest.mark.parametrize("engine", [ppl.HMC(), ppl.HMC(steps=2), ppl.Metropolis()])
def test_a_badly_scaled_correlated_posterior_under_an_intervention(engine):
    x = 2000 + np.arange(10.0)

    def model():
        a, b = ppl.sample("a", dist.Normal(0, 1000)), ppl.sample("b", dist.Normal(0, 1))
        ppl.observe("y", dist.Normal(a + b * x, ppl.sample("sigma", dist.HalfNormal(1))), 0.3 * (x - 2000))
        ppl.observe("heads", dist.Binomial(10, ppl.sample("theta", dist.Beta(2, 2))), 7)

    design = np.stack([np.ones(10), x], 1)
    covariance = np.linalg.inv(np.diag([1e-6, 1]) + design.T @ design / 0.25)
    mean = covariance @ design.T @ (0.3 * (x - 2000)) / 0.25
    posterior = ppl.infer(model, do={"sigma": 0.5}, engine=engine, seed=0)
    for name, centre, variance in zip("ab", mean, np.diag(covariance), strict=True):
        assert_moments(posterior, name, centre, variance)
    assert_moments(posterior, "theta", *stats.beta(9, 5).stats())
    assert posterior.explain().startswith(type(engine).__name__)


def test_metropolis_moves_counts_and_needs_no_gradient():
    def model():
        z, mu = ppl.sample("z", dist.Poisson(3)), ppl.sample("mu", dist.Normal(0, 1))
        same = jax.lax.while_loop(lambda value: value > 100, jnp.sqrt, mu)  # which has no reverse derivative
        ppl.observe("y", dist.Normal(same + 3 * z, 1), 2.0)

    z = np.arange(30)
    weights = stats.poisson(3).pmf(z) * stats.norm(3 * z, np.sqrt(2)).pdf(2)
    mean = np.average(z, weights=weights)
    posterior = ppl.infer(model, engine=ppl.Metropolis(), seed=0)
    assert_moments(posterior, "z", mean, np.average((z - mean) ** 2, weights=weights))
    with pytest.raises(ppl.ModelError, match=r"HMC needs gradients.*'z'.*discrete and unbounded"):
        ppl.infer(model, engine=ppl.HMC())


def test_metropolis_on_a_network():
    fair, copy = ppl.Table([0, 1], [], [0.5, 0.5]), [[0.8, 0.2], [0.2, 0.8]]
    network = ppl.Network(
        {"a": fair, "b": ppl.Table([0, 1], ["a"], copy), "c": ppl.Table([0, 1], ["b"], copy)}
    )
    assert_moments(
        ppl.infer(network, given={"c": 1}, engine=ppl.Metropolis(), seed=0), "a", 0.68, 0.68 * 0.32
    )


def test_a_walk_over_an_improper_posterior_does_not_pass_for_converged():
    def model():
        ppl.sample("scale", dist.Flat(ppl.constraints.positive))

    with pytest.warns(ppl.ConvergenceWarning, match="'scale' are bounded only by overflow"):
        assert not ppl.infer(model, engine=ppl.Metropolis(), seed=0).diagnostics.ok
