import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.inference.asking import pose
from ppl.inference.mcmc.coordinates import Coordinates
from ppl.inference.mcmc.target import Target
from ppl.program.compilation import run_once
from ppl.results.convergence import mcse_mean


def schools(y, error):
    mu, tau = ppl.sample("mu", dist.Normal(0, 5)), ppl.sample("tau", dist.HalfCauchy(5))
    with ppl.plate("school", len(y)):
        ppl.observe("y", dist.Normal(ppl.sample("theta", dist.Normal(mu, tau)), error), y)


@pytest.mark.parametrize(
    "error", [[15.0, 10, 16, 11, 9, 11, 10, 18], [0.1, 0.1, 0.1, 0.1, 90, 90, 90, 90]], ids=["weak", "mixed"]
)
def test_a_centred_hierarchy_is_right_as_written(error):
    y, tau = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.exp(np.linspace(-8, 6, 300))
    likelihood = [
        stats.multivariate_normal(cov=25 + np.diag(np.square(error) + each**2)).pdf(y) for each in tau
    ]
    expected = np.average(np.log(tau), weights=likelihood * stats.halfcauchy(scale=5).pdf(tau) * tau)
    posterior = ppl.infer(schools, {"y": y, "error": error}, seed=0)
    draws = np.log(posterior.draws("tau"))
    assert abs(draws.mean() - expected) < 4 * mcse_mean(draws)
    assert "Non-centred" in posterior.explain()


def test_the_new_density_is_the_old_one_times_the_jacobian():
    def nested():
        v = ppl.sample("v", dist.Normal(0, 3))
        a = ppl.sample("a", dist.LogNormal(v, jnp.exp(v / 2)))
        with ppl.plate("inner", 2):
            b = ppl.sample("b", dist.StudentT(4, a, a))
        z = ppl.sample("z", dist.Normal(0, 1))
        ppl.sample("c", dist.Uniform(b[0] + a * z, b[0] + a * z + a))

    target = Target(pose(nested).program)
    coordinates, generator = Coordinates(target), np.random.default_rng(0)
    coordinates.arguments = 0.7 * np.eye(6)[[4]], generator.random((2, 3))
    x = 0.3 * generator.normal(size=6)
    moved = coordinates.in_model(x + 1e-6 * np.vstack([np.zeros(6), np.eye(6)]))
    log_jacobian = np.linalg.slogdet((moved[1:] - moved[0]) / 1e-6)[1]
    new = run_once(coordinates.block, [x, *coordinates.arguments])[0]
    assert new == pytest.approx(run_once(target.block, [moved[0]])[0] + log_jacobian, abs=1e-4)


def test_a_non_centred_hierarchy_with_good_data_is_centred_again():
    def effects(y):
        tau = ppl.sample("tau", dist.HalfNormal(5))
        with ppl.plate("group", len(y)):
            ppl.observe("y", dist.Normal(tau * ppl.sample("z", dist.Normal(0, 1)), 0.02), y)

    y, logs = np.random.default_rng(0).normal(0, 2, 10), np.linspace(-3, 4, 2000)
    spreads = np.hypot(np.exp(logs), 0.02)[:, None]
    weights = stats.halfnorm.pdf(np.exp(logs), scale=5) * np.exp(logs) * stats.norm.pdf(y, 0, spreads).prod(1)
    posterior = ppl.infer(effects, {"y": y}, engine=ppl.NUTS(), seed=0)
    draws = np.log(posterior.draws("tau"))
    assert abs(draws.mean() - np.average(logs, weights=weights)) < 4 * mcse_mean(draws)
    assert "Centred" in posterior.explain() and posterior.moves["n_steps"].mean() < 10
