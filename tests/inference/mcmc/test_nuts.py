import gc
import io
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import constraints, dist
from ppl.inference import runner
from ppl.inference.asking import pose
from ppl.inference.mcmc.kernel import Kernel
from ppl.inference.mcmc.metric import Metric, fit_metric
from ppl.inference.mcmc.target import Target
from ppl.results.convergence import mcse_mean

NUTS = ppl.NUTS()


def assert_mean(draws, expected):
    assert np.all(np.abs(draws.mean((0, 1)) - expected) <= 4 * mcse_mean(draws) + 1e-12)


def assert_moments(posterior, name, mean, variance):
    assert_mean(posterior.draws(name), mean)
    assert_mean((posterior.draws(name) - mean) ** 2, variance)


def location(y):
    ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)), 1), y)


def test_a_conjugate_posterior():
    def coin():
        ppl.observe("heads", dist.Binomial(10, ppl.sample("theta", dist.Beta(2, 2))), 7)

    posterior = ppl.infer(coin, seed=0)
    assert_moments(posterior, "theta", *stats.beta.stats(9, 5))
    assert posterior.diagnostics.ok and "NUTS" in posterior.explain()
    assert list(posterior.summary().index) == ["theta"] and posterior.to_frame().shape == (4000, 1)
    with pytest.raises(ppl.ModelError, match="evidence"):
        _ = posterior.log_evidence


def test_a_long_run_is_unbiased_on_every_kind_of_support():
    def model():
        ppl.sample("skewed", dist.Gamma(2.0, 3.0))
        ppl.sample("shares", dist.Dirichlet(np.array([1.5, 2, 4])))
        ppl.sample("angle", dist.VonMises(np.pi, 4.0))
        top = ppl.sample("top", dist.Uniform(1, 3))
        ppl.sample("below", dist.Uniform(0, top))
        ppl.scan("time", lambda last, _: (ppl.sample("falling", dist.Uniform(0, last)), None), 1.0, length=2)

    posterior = ppl.infer(model, engine=ppl.NUTS(draws=10_000), seed=0)
    assert_moments(posterior, "skewed", 2 / 3, 2 / 9)
    assert_moments(posterior, "shares", stats.dirichlet.mean([1.5, 2, 4]), stats.dirichlet.var([1.5, 2, 4]))
    assert_mean(np.sin(posterior.draws("angle")), 0)
    assert_moments(posterior, "top", 2, 1 / 3)
    assert_moments(posterior, "below", 1, 13 / 9 - 1)
    assert_mean(posterior.draws("falling"), [1 / 2, 1 / 4])


def test_a_missing_entry_is_dropped_and_then_imputed():
    posterior = ppl.infer(location, {"y": [1, None, 3]}, engine=NUTS, seed=0)
    assert_moments(posterior, "mu", 4 / 3, 1 / 3)
    assert_mean(posterior.draws("y")[..., 1], 4 / 3)
    assert_mean((posterior.draws("y")[..., 1] - 4 / 3) ** 2, 4 / 3)
    assert (posterior.draws("y")[..., 2] == 3).all()


def test_a_missing_entry_that_is_read_is_sampled():
    def model(x):
        x = ppl.observe("x", dist.LogNormal(0, 1), x)
        ppl.observe("y", dist.Normal(jnp.log(x), 1), np.array([0.0, 2.0]))

    posterior = ppl.infer(model, {"x": [2.0, np.nan]}, seed=0)
    assert_mean(np.log(posterior.draws("x")[..., 1]), 1)
    assert (posterior.draws("x")[..., 0] == 2).all()


def test_an_observation_computed_from_sites_is_a_term():
    def model():
        ppl.observe("residual", dist.Normal(0, 1), 2 - ppl.sample("mu", dist.Normal(0, 1)))

    assert_moments(ppl.infer(model, seed=0), "mu", 1, 1 / 2)


def test_an_unobserved_count_is_drawn_afterwards():
    def model():
        rate = ppl.sample("rate", dist.Gamma(2, 1))
        ppl.observe("y", dist.Poisson(rate), 4)
        ppl.sample("next", dist.Poisson(rate))

    assert_moments(ppl.infer(model, seed=0), "next", 3, 4.5)


def test_the_same_seed_gives_the_same_draws_on_any_number_of_threads(monkeypatch):
    def draws(seed):
        return ppl.infer(location, {"y": [1.0, 2, 3]}, engine=NUTS, seed=seed).draws("mu")

    first, other = draws(7), draws(8)
    monkeypatch.setattr(runner, "available_cores", lambda: 1)
    np.testing.assert_array_equal(first, draws(7))
    assert len(np.unique(np.vstack([first, other]), axis=0)) == 8


def test_a_new_process_repeats_the_draws_and_imports_no_frames():
    script = """
import sys, ppl
def location(y):
    ppl.observe("y", ppl.dist.Normal(ppl.sample("mu", ppl.dist.Normal(0, 1)), 1), y)
posterior = ppl.infer(location, {"y": [1.0, 2, 3]}, engine=ppl.NUTS(chains=1, draws=4000), seed=7)
print(float(posterior.draws("mu").sum()))
assert not {"pandas", "xarray"} & set(sys.modules)
"""
    here = (
        ppl.infer(location, {"y": [1.0, 2, 3]}, engine=ppl.NUTS(chains=1, draws=4000), seed=7)
        .draws("mu")
        .sum()
    )
    assert float(subprocess.check_output([sys.executable, "-c", script])) == here


@pytest.mark.parametrize("engine", [None, NUTS, ppl.SVI()], ids=["default", "nuts", "svi"])
def test_refitting_compiles_nothing_and_keeps_nothing(engine, compilations):
    def model(y, prior_scale):
        ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, prior_scale * 1)), 1), y)

    def fit(k):
        scale = 1 + k / 7
        posterior = ppl.infer(model, {"y": np.full(3, float(k)), "prior_scale": scale}, engine=engine, seed=k)
        assert posterior.mean("mu") == pytest.approx(3 * k / (3 + scale**-2), abs=0.08)
        del posterior
        gc.collect()
        return len(jax.live_arrays())

    alive = fit(1)
    compilations.clear()
    assert max(map(fit, range(2, 8))) <= alive
    assert not compilations


def test_the_loop_is_one_kernel_even_with_a_small_factorisation_and_a_gamma_function():
    def model():
        scale = ppl.sample("scale", dist.HalfNormal(1))
        ppl.observe("wait", dist.Gamma(scale, 1), 2.0)
        root = jnp.linalg.cholesky(scale * np.eye(4) + 1)
        ppl.observe(
            "y", dist.Normal(jax.scipy.linalg.solve_triangular(root, np.ones(4), lower=True), 1), np.ones(4)
        )

    text = Kernel(Target(pose(model).program).block, 10).compiled.executable.as_text()
    assert "xla_cpu_small_call" in text and " while(" not in text[text.index("\nENTRY") :]


def test_the_metric_is_exact_for_a_gaussian_and_as_simple_as_will_do():
    rng = np.random.default_rng(0)

    def fitted(root):
        x = (rng.uniform(-3, 3, size=(400, len(root))) + 5) @ root.T  # far from the target itself
        return fit_metric(x, -x @ np.linalg.inv(root @ root.T), Metric.diagonal(np.ones(len(root))), 1e5)

    root = np.diag([1e-2, 1, 1e2]) @ np.linalg.cholesky(0.999 + 0.001 * np.eye(3))
    whitened = np.linalg.solve(fitted(root).displacement(np.eye(3)).T, root)
    assert np.linalg.cond(whitened) < 1.1
    assert fitted(np.diag(rng.uniform(0.1, 10, 100))).kind == "diagonal"
    assert fitted(np.linalg.cholesky(np.eye(100) + 5)).kind.startswith("low-rank")


def test_a_low_rank_metric_samples_a_wide_correlated_target():
    def correlated():
        mu = ppl.sample("mu", dist.Normal(0, 10))
        ppl.sample("x", dist.Normal(mu + np.zeros(100), 1))

    posterior = ppl.infer(correlated, engine=NUTS, seed=0)
    assert "low-rank" in posterior.explain()
    assert_moments(posterior, "mu", 0, 100)


def test_a_poor_mode_is_left_and_equal_modes_are_reported():
    def modes(weight):
        x = ppl.sample("x", dist.Flat())
        ppl.factor(
            "modes", jnp.logaddexp(-0.5 * ((x - 1) / 0.05) ** 2 + weight, -0.5 * ((x + 1) / 0.05) ** 2)
        )

    assert_mean(ppl.infer(modes, {"weight": -40.0}, seed=0).draws("x"), -1)
    with pytest.warns(ppl.ConvergenceWarning, match="disagree on 'x'") as caught:
        assert not ppl.infer(modes, {"weight": 0.0}, seed=0).diagnostics.ok
    assert len(caught) == 1


def test_divergences_are_traced_to_their_site():
    def model():
        ppl.sample("free", dist.Normal(0, 1))
        ppl.factor("edge", jnp.where(ppl.sample("x", dist.Normal(0, 1)) > -1.5, 0, -jnp.inf))

    with pytest.warns(ppl.ConvergenceWarning, match=r"diverged, at unusual values of 'x'\."):
        assert ppl.infer(model, engine=NUTS, seed=0).diagnostics.divergences > 100


def test_the_default_run_repairs_itself_in_a_funnel():
    def funnel():
        v = ppl.sample("v", dist.Uniform(-2, 2))
        x = ppl.sample("x", dist.Flat(shape=4))  # with its scale in a factor, where centring cannot reach
        ppl.factor("prior", dist.Normal(0, jnp.exp(v)).log_prob(x))

    with pytest.warns(ppl.ConvergenceWarning):
        ppl.infer(funnel, engine=NUTS, seed=0)
    repaired = ppl.infer(funnel, seed=0)
    assert repaired.diagnostics.ok and repaired.draws("v").shape == (4, 1000)
    assert_moments(repaired, "v", 0, 4 / 3)


def test_an_improper_posterior_fails_its_checks():
    with pytest.warns(ppl.ConvergenceWarning, match="'x'"):
        ppl.infer(
            lambda: ppl.sample("x", dist.Flat(constraints.positive)), engine=ppl.NUTS(draws=100), seed=0
        )


def test_a_progress_bar_is_shown_on_a_terminal_alone(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    for stream, shown in ((Terminal(), True), (io.StringIO(), False)):
        monkeypatch.setattr(sys, "stderr", stream)
        ppl.infer(location, {"y": [1.0, 2, 3]}, engine=NUTS, seed=0)
        assert ("checking" in stream.getvalue()) is shown


def test_single_precision_runs():
    script = """
import ppl
def model():
    ppl.observe("y", ppl.dist.Poisson(ppl.sample("rate", ppl.dist.Gamma(2, 1))), 4)
posterior = ppl.infer(model, seed=0)
assert posterior.draws("rate").dtype == "float32" and abs(posterior.mean("rate") - 3) < 0.15
"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "JAX_ENABLE_X64": "0"}, check=True)


def test_an_accelerator_moves_all_the_chains_at_once(monkeypatch):
    monkeypatch.setattr("ppl.core.runtime.on_accelerator", lambda: True)
    scales = np.linspace(1, 3, 100)

    def model():
        x = ppl.sample("x", dist.Normal(0, scales))
        ppl.observe("y", dist.Normal(x.sum(), 1), 10.0)

    posterior = ppl.infer(model, engine=ppl.NUTS(chains=16, draws=500, warmup=150), seed=0)
    variance = scales @ scales + 1
    assert (
        posterior.draws("x").shape == (16, 500, 100) and len(np.unique(posterior.draws("x")[:, 0, 0])) == 16
    )
    errors = (posterior.mean("x") - 10 * scales**2 / variance) / scales
    assert np.abs(errors).max() < 4.5 / np.sqrt(posterior.diagnostics.ess_bulk)
    assert posterior.draws("x").sum(-1).var() == pytest.approx(1 - 1 / variance, rel=0.15)
