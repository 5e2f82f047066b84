import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.inference.particles import noise
from ppl.inference.particles.resampling import systematic

pytestmark = pytest.mark.usefixtures("quick_compiles")

STEPS = 40
Y = np.random.default_rng(0).normal(0, 0.5, STEPS).cumsum() * 0.6
SMALL = ppl.SMC(particles=500)


def drifting(y, pull=0.9, drift=0.5):
    def step(x, y):
        x = ppl.sample("x", dist.Normal(pull * x, drift))
        ppl.observe("y", dist.Normal(x, 0.4), y)
        return x, None

    ppl.scan("time", step, ppl.sample("start", dist.Normal(0, 1)), y)


def exact(y, drift=0.5, noise=0.4):
    """The log evidence, and the states' means and sds, from one big Gaussian."""
    lags = np.subtract.outer(np.arange(1, len(y) + 1), np.arange(len(y) + 1))
    root = np.where(lags >= 0, 0.9**lags, 0) * np.r_[1, np.full(len(y), drift)]
    cov, seen = root @ root.T, ~np.isnan(y)
    outer = cov[seen][:, seen] + noise**2 * np.eye(seen.sum())
    gain = cov[:, seen] @ np.linalg.inv(outer)
    sd = np.sqrt(np.diag(cov - gain @ cov[seen]))
    return stats.multivariate_normal(cov=outer).logpdf(y[seen]), gain @ y[seen], sd


def assert_evidence(posterior, expected):
    assert abs(posterior.log_evidence - expected) < 4 * posterior.diagnostics.log_evidence_error < 0.6


@pytest.fixture(scope="module")
def fitted():
    return ppl.infer(drifting, {"y": Y}, engine=SMALL, seed=0)


def test_each_particle_has_its_share_of_offspring_in_order():
    generator = np.random.default_rng(0)
    weights, places = generator.dirichlet(np.full(200, 0.3)), generator.normal(size=200)
    ancestors = np.asarray(jax.jit(systematic)(weights, 0.3, [places]))
    assert np.abs(np.bincount(ancestors, minlength=200) - 200 * weights).max() < 1
    assert stats.spearmanr(places[ancestors], np.arange(200))[0] > 0.99


@pytest.mark.parametrize("dimensions", [0, 2])
def test_an_accelerator_finds_the_same_ancestors_without_a_loop(dimensions, monkeypatch, quick_compiles):
    generator = np.random.default_rng(1)
    weights = generator.dirichlet(np.full(300, 0.3)) * (np.arange(300) % 7 > 0)
    inputs = weights / weights.sum(), 0.3, list(generator.normal(size=(dimensions, 300)))
    serial = jax.jit(systematic)(*inputs)
    monkeypatch.setattr("ppl.core.runtime.on_accelerator", lambda: True)
    lowered = jax.jit(lambda *inputs: systematic(*inputs)).lower(*inputs)
    assert "while" not in lowered.as_text()
    assert np.array_equal(lowered.compile()(*inputs), serial)


def test_noise_is_uniform_for_one_particle_and_even_across_them():
    def level(seed, index):
        return jax.random.uniform(noise.key_of((seed, np.uint32(7)), index, 0, 1))

    numbers = np.arange(1000, dtype=np.uint32)
    levels = np.asarray(jax.jit(jax.vmap(jax.vmap(level, (None, 0)), (0, None)))(numbers, numbers))
    assert stats.kstest(levels[:, 5], "uniform").pvalue > 0.01
    assert abs(np.corrcoef(levels[1:, 5], levels[:-1, 5])[0, 1]) < 0.1
    assert stats.kstest(levels[5], "uniform").statistic < 0.004


def test_a_sampler_that_takes_more_numbers_than_its_site_has_leaves_the_lattice():
    def levels(index):
        greedy = jax.random.uniform(noise.key_of((np.uint32(1), np.uint32(7)), index, 0, 1), (2,))
        return greedy[1], jax.random.uniform(noise.key_of((np.uint32(2), np.uint32(7)), index, 1, 1))

    cells = np.histogram2d(*jax.jit(jax.vmap(levels))(np.arange(1000, dtype=np.uint32)), 8)[0]
    assert cells.min() > 3


def test_samplers_that_insist_on_the_keys_of_jax_get_one():
    def count(key):
        return jax.random.poisson(key, 3.0, (5,))

    assert jax.eval_shape(lambda: noise.sampled(count, noise.key_of((1, 2)))).shape == (5,)


def test_filtering_and_smoothing_are_those_of_kalman(fitted):
    log_evidence, mean, sd = exact(Y)
    assert_evidence(fitted, log_evidence)
    np.testing.assert_allclose(fitted.mean("x"), mean, atol=0.04)
    np.testing.assert_allclose(fitted.sd("x"), sd, rtol=0.1)
    for step in (0, 17, STEPS - 1):
        _, mean, sd = exact(Y[: step + 1])
        assert fitted.filtered("x").mean[step] == pytest.approx(mean[-1], abs=0.01)
        assert fitted.filtered("x").sd[step] == pytest.approx(sd[-1], abs=0.01)


def test_the_standard_error_is_honest():
    fits = [ppl.infer(drifting, {"y": Y}, engine=SMALL, seed=seed) for seed in range(8)]
    scores = [(fit.log_evidence - exact(Y)[0]) / fit.diagnostics.log_evidence_error for fit in fits]
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.7


def test_an_update_is_the_longer_run_and_compiles_nothing_more(fitted, compilations):
    y = np.r_[Y, 0.3, np.nan, 1.0, 0.7]
    posterior = fitted.update({"y": y[STEPS : STEPS + 2]})
    compilations.clear()
    posterior = posterior.update({"y": y[STEPS + 2 :]})
    assert posterior.filtered("x").mean[-1] == pytest.approx(exact(y)[1][-1], abs=0.01)
    assert not compilations
    assert posterior.log_evidence == pytest.approx(posterior.whole.log_evidence, abs=1e-9)
    assert_evidence(posterior, exact(y)[0])


def test_a_longer_scan_is_forecast(fitted):
    y = np.r_[Y, np.full(5, np.nan)]
    forecast, (_, mean, sd) = fitted.predict({"y": y}), exact(y)
    assert forecast.mean("x")[-1] == pytest.approx(mean[-1], abs=0.07)
    assert forecast.sd("y")[-1] == pytest.approx(np.hypot(sd[-1], 0.4), rel=0.06)


def test_a_guide_proposes_only_sites_of_the_model():
    with pytest.raises(ppl.ModelError, match="'z'"):
        ppl.infer(drifting, {"y": Y}, engine=ppl.SMC(guide=lambda y: ppl.sample("z", dist.Normal(0, 1))))


def test_the_start_a_guide_and_the_model_share_no_noise():
    """Shared noise leaves the estimate unbiased, but no number of particles then makes it precise."""

    def model(y):
        def step(carry, y):
            jolt = ppl.sample("jolt", dist.Normal(0, 1))
            x = ppl.sample("x", dist.Normal(carry[0], 1))
            ppl.observe("y", dist.Normal(x + jolt + carry[1], 0.5), y)
            return (x, carry[1] / 2), None

        ppl.scan("time", step, (0.0, ppl.sample("offset", dist.Normal(0, 1))), y)

    def guide(y):
        ppl.scan("time", lambda x, y: (ppl.sample("x", dist.Normal(0.7 * x + 0.3 * y, 1)), None), 0.0, y)

    posterior, k = ppl.infer(model, {"y": Y[:3]}, engine=ppl.SMC(guide=guide), seed=0), np.arange(3)
    cov = 1 + np.minimum.outer(k, k) + np.outer(0.5**k, 0.5**k) + 1.25 * np.eye(3)
    assert_evidence(posterior, stats.multivariate_normal(cov=cov).logpdf(Y[:3]))
    assert posterior.diagnostics.log_evidence_error < 0.015


def test_particles_that_trail_behind_the_data_are_reported():
    data = {"y": 0.9 * (np.arange(STEPS) > 20), "pull": 1.0, "drift": 0.04}
    with pytest.warns(ppl.ConvergenceWarning, match="lost track"):
        posterior = ppl.infer(drifting, data, engine=SMALL, seed=0)
    assert posterior.diagnostics.ess > 1000


def test_merged_paths_are_reported_when_they_are_drawn():
    data = {"y": 0.5 * (np.arange(STEPS) > 20), "pull": 1.0, "drift": 0.01}
    posterior = ppl.infer(drifting, data, engine=SMALL, seed=1)
    with pytest.warns(ppl.ConvergenceWarning, match=r"merged: the draws of x\[\d+\]"):
        posterior.mean("x")
    assert not posterior.diagnostics.ok


def test_nested_scans_with_partly_missing_vectors_are_tempered():
    def hour(x, y):
        x = ppl.sample("x", dist.Normal(0.9 * x, 0.5))
        ppl.observe("y", dist.MultivariateNormal(jnp.full(2, x), 0.1 + 0.06 * np.eye(2)), y)
        return x, None

    def days(y):
        ppl.scan("day", lambda x, y: ppl.scan("hour", hour, x, y), ppl.sample("start", dist.Normal(0, 1)), y)

    y = np.c_[Y[:4], np.full(4, np.nan)].reshape(2, 2, 2)
    posterior = ppl.infer(days, {"y": y}, engine=ppl.SMC(particles=200), seed=0)
    log_evidence, mean, _ = exact(Y[:4])
    assert_evidence(posterior, log_evidence)
    np.testing.assert_allclose(posterior.mean("x").ravel(), mean, atol=0.05)


def test_do_sets_the_start():
    posterior = ppl.infer(drifting, {"y": Y[:1]}, do={"start": 1.0}, engine=SMALL, seed=0)
    assert_evidence(posterior, stats.norm.logpdf(Y[0], 0.9, np.hypot(0.5, 0.4)))


def test_a_hidden_markov_model_with_a_second_state():
    def weather(symbols):
        def step(carry, symbol):
            chances = jnp.array([[0.7, 0.3], [0.4, 0.6], [0.6, 0.4]])[carry[0]]
            state = ppl.sample("state", dist.Categorical(chances, states=["rain", "sun"]))
            ppl.observe(
                "symbol", dist.Categorical(jnp.array([[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]])[state]), symbol
            )
            return (state, ppl.deterministic("sunny days", carry[1] + state)), None

        ppl.scan("day", step, (2, 0), symbols)

    posterior = ppl.infer(weather, {"symbols": [0, 1, 2]}, engine=SMALL, seed=0)
    assert_evidence(posterior, np.log(0.033612))
    np.testing.assert_allclose(posterior.marginal("state")["rain"], [0.2317, 0.6241, 0.8640], atol=0.05)
    np.testing.assert_allclose(posterior.filtered("state")["rain"][[0, 2]], [0.2, 0.8640], atol=0.03)
    assert posterior.filtered("sunny days").mean[-1] == pytest.approx(3 - 1.7198, abs=0.08)


def boxed(y, shift):
    def step(_, y):
        x = ppl.sample("x", dist.Uniform(0, 1))
        ppl.observe("y", dist.Uniform(x - 0.1, x + 0.1), y)
        ppl.factor("bonus", jnp.log(x + y + shift))
        return None, None

    ppl.scan("time", step, None, y)


def test_zero_and_nan_weights_name_the_step_and_site():
    with pytest.raises(ppl.ImpossibleEvidence, match=r"Every weight is zero at y\[1\], step 2 .*'y'"):
        ppl.infer(boxed, {"y": [0.5, 5], "shift": 0.0}, engine=ppl.SMC(particles=1000), seed=0)
    with pytest.raises(ppl.ModelError, match=r"NaN at bonus\[1\], step 2 .*'bonus'"):
        ppl.infer(boxed, {"y": [0.9, 0.3], "shift": -0.5}, engine=ppl.SMC(particles=1000), seed=0)


def test_an_outlier_that_no_particle_reaches_is_reported():
    with pytest.warns(ppl.ConvergenceWarning, match="at step 21"):
        posterior = ppl.infer(drifting, {"y": np.where(np.arange(STEPS) == 20, 30, Y)}, engine=SMALL, seed=0)
    assert not posterior.diagnostics.ok
