import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.inference.asking import pose
from ppl.inference.mcmc.centring import Centring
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
        ppl.sample("c", dist.Uniform(b[0], b[0] + a))

    target = Target(pose(nested).program)
    centring, generator = Centring(target), np.random.default_rng(0)
    centring.settings = generator.random((2, 3))
    x = 0.3 * generator.normal(size=5)
    moved = centring.centred(x + 1e-6 * np.vstack([np.zeros(5), np.eye(5)]))
    log_jacobian = np.linalg.slogdet((moved[1:] - moved[0]) / 1e-6)[1]
    new, old = run_once(centring.block, [x, centring.settings])[0], run_once(target.block, [moved[0]])[0]
    assert new == pytest.approx(old + log_jacobian, abs=1e-4)
