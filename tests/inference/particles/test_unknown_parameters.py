import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist

Y = np.array([0.3, 1.4, 0.9, 2.6, 1.1, -0.4])


def walk(y):
    drift = ppl.sample("drift", dist.LogNormal(0, 0.5))

    def step(x, y):
        x = ppl.sample("x", dist.Normal(x, drift))
        ppl.observe("y", dist.StudentT(1e7, x, 1), y)  # as good as Gaussian, but not to the router
        return x, None

    ppl.scan("time", step, ppl.sample("start", dist.Normal(0, 1)), y)


@pytest.fixture(scope="module")
def exact():
    """The log evidence, and the means of the drift and of the last and first states, by quadrature."""
    logs = np.linspace(-3, 3, 61)
    steps = np.arange(1, len(Y) + 1)
    covs = 1 + np.exp(2 * logs)[:, None, None] * np.minimum.outer(steps, steps)
    joint = [stats.multivariate_normal(cov=cov + np.eye(len(Y))).pdf(Y) for cov in covs] * stats.norm.pdf(
        logs, 0, 0.5
    )
    means = [cov @ np.linalg.solve(cov + np.eye(len(Y)), Y) for cov in covs]
    return np.log(joint.sum() * 0.1), np.average(np.exp(logs), 0, joint), np.average(means, 0, joint)


@pytest.mark.parametrize(
    "engine",
    [ppl.SMC(), ppl.ParticleMCMC(), ppl.ParticleMCMC(draws=500, method="gibbs")],
    ids=["nested", "marginal", "gibbs"],
)
def test_parameters_and_states_are_those_of_quadrature(engine, exact):
    log_evidence, drift, states = exact
    posterior = ppl.infer(walk, {"y": Y}, engine=engine, seed=0)
    assert posterior.mean("drift") == pytest.approx(drift, abs=0.05)
    np.testing.assert_allclose(posterior.mean("x"), states, atol=0.08)
    if isinstance(engine, ppl.SMC):
        assert abs(posterior.log_evidence - log_evidence) < 4 * posterior.diagnostics.log_evidence_error < 0.1


def test_a_short_run_is_reported_and_a_seed_decides_it():
    with pytest.warns(ppl.ConvergenceWarning, match="'drift'"):
        fits = [ppl.infer(walk, {"y": Y}, engine=ppl.ParticleMCMC(draws=20), seed=seed) for seed in (1, 1)]
    np.testing.assert_array_equal(*(fit.draws("drift") for fit in fits))


def test_do_sets_the_start():
    posterior = ppl.infer(walk, {"y": Y[:1]}, do={"start": 5.0}, engine=ppl.ParticleMCMC(draws=400), seed=0)
    drifts = np.exp(logs := np.linspace(-3, 3, 61))
    joint = stats.norm.pdf(logs, 0, 0.5) * stats.norm.pdf(Y[0], 5, np.hypot(drifts, 1))
    assert posterior.mean("drift") == pytest.approx(np.average(drifts, 0, joint), abs=0.15)


def test_a_model_without_states_is_refused():
    with pytest.raises(ppl.ModelError, match="no scan holds a latent site"):
        ppl.infer(lambda: ppl.sample("x", dist.Normal(0, 1)), engine=ppl.ParticleMCMC())
