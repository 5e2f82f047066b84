import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.inference.mcmc.metric import Metric
from ppl.inference.particles.annealing import temperature_rise
from ppl.inference.particles.mixture import Mixture
from ppl.results.weights import effective_size

pytestmark = pytest.mark.usefixtures("quick_compiles")

SMALL = ppl.SMC(particles=300)


def assert_evidence(posterior, expected, most_error):
    error = posterior.diagnostics.log_evidence_error
    assert 0 < error < most_error
    assert abs(posterior.log_evidence - expected) < 4 * error


def test_the_temperature_rises_to_the_target_effective_size():
    log_likelihoods = np.array([0, 0, 0, -10.0])
    rise = temperature_rise(log_likelihoods, 3.5)
    assert rise == pytest.approx(0.12605966, abs=1e-8)
    assert effective_size(rise * log_likelihoods) == pytest.approx(3.5)


def test_a_fitted_mixture_finds_the_modes_and_integrates_to_one():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(900, 2)) * 0.1 + np.repeat([[0, 0], [5, 5], [0, 5]], [500, 300, 100], 0)
    mixture = Mixture.fit(x, Metric.diagonal(np.ones(2)))
    assert sorted(round(900 * each.weight) for each in mixture.components) == [100, 300, 500]
    grid = np.stack(np.meshgrid(*[np.arange(-2, 7, 0.04)] * 2), -1).reshape(-1, 2)
    assert np.exp(mixture.log_density(grid)).sum() * 0.04**2 == pytest.approx(1, abs=1e-3)


def coin(heads):
    theta = ppl.sample("theta", dist.Beta(2, 2))
    ppl.observe("heads", dist.Binomial(10, theta), heads)


def test_a_conjugate_model_has_its_posterior_and_evidence():
    posterior = ppl.infer(coin, {"heads": 7}, engine=SMALL, seed=0)
    assert_evidence(posterior, np.log(16 / 143), 0.01)
    assert posterior.mean("theta") == pytest.approx(9 / 14, abs=0.012)
    assert posterior.draws("theta").shape == (8, 300)


def test_a_seed_decides_the_result_and_new_data_compile_nothing(compilations):
    first = ppl.infer(coin, {"heads": 7}, engine=SMALL, seed=1)
    compilations.clear()
    again, other = (ppl.infer(coin, {"heads": 7}, engine=SMALL, seed=seed) for seed in (1, 2))
    ppl.infer(coin, {"heads": 2}, engine=SMALL, seed=1)
    assert not compilations
    np.testing.assert_array_equal(first.draws("theta"), again.draws("theta"))
    assert first.log_evidence == again.log_evidence != other.log_evidence


def test_a_correlated_badly_scaled_regression_is_right():
    generator = np.random.default_rng(0)
    x = (generator.normal(size=(60, 8)) + 20) * np.logspace(-2, 1, 8)
    y = x @ generator.normal(size=8) + generator.normal(size=60)

    def regression():
        slopes = ppl.sample("slopes", dist.Normal(np.zeros(8), 10))
        ppl.observe("y", dist.Normal(x @ slopes, 1), y)

    posterior = ppl.infer(regression, engine=SMALL, seed=0)
    assert_evidence(posterior, stats.multivariate_normal(cov=100 * x @ x.T + np.eye(60)).logpdf(y), 0.03)
    cov = np.linalg.inv(x.T @ x + np.eye(8) / 100)
    sd = np.sqrt(np.diag(cov))
    np.testing.assert_allclose(posterior.mean("slopes") / sd, cov @ x.T @ y / sd, atol=0.1)
    np.testing.assert_allclose(posterior.sd("slopes"), sd, rtol=0.07)


def test_separate_modes_of_different_widths_get_their_weights():
    def two_peaks():
        x = ppl.sample("x", dist.Normal(np.zeros(2), 10))
        narrow, wide = dist.Normal(-8, 0.05).log_prob(x).sum(), dist.Normal(8, 0.5).log_prob(x).sum()
        ppl.factor("peaks", jnp.logaddexp(np.log(0.7) + narrow, np.log(0.3) + wide))

    posterior = ppl.infer(two_peaks, engine=ppl.SMC(), seed=0)
    masses = np.array([0.7, 0.3]) * stats.norm.pdf(8, 0, np.hypot(10, [0.05, 0.5])) ** 2
    assert_evidence(posterior, np.log(masses.sum()), 0.01)
    assert (posterior.draws("x")[..., 0] < 0).mean() == pytest.approx(masses[0] / masses.sum(), abs=0.025)


def shifted(prior):
    z = ppl.sample("z", prior)
    mu = ppl.sample("mu", dist.Normal(0, 1))
    ppl.observe("y", dist.Normal(mu + 3 * z, 1), 2.0)


@pytest.mark.parametrize(
    ("prior", "chances"),
    [(dist.Bernoulli(0.3), [0.7, 0.3]), (dist.Poisson(3), stats.poisson(3).pmf(range(9)))],
    ids=["summed out", "moved"],
)
def test_discrete_sites_are_summed_out_or_moved(prior, chances):
    posterior = ppl.infer(lambda: shifted(prior), engine=ppl.SMC(), seed=0)
    joint = chances * stats.norm.pdf(2, 3 * np.arange(len(chances)), np.sqrt(2))
    assert_evidence(posterior, np.log(joint.sum()), 0.03)
    assert posterior.marginal("z")[1] == pytest.approx(joint[1] / joint.sum(), abs=0.03)
    assert ("Summed out" in posterior.explain()) == (len(chances) == 2)


def test_do_removes_a_factor():
    posterior = ppl.infer(lambda: shifted(dist.Poisson(3)), do={"z": 1}, engine=SMALL, seed=0)
    assert_evidence(posterior, stats.norm.logpdf(2, 3, np.sqrt(2)), 0.02)
    assert posterior.mean("mu") == pytest.approx(-0.5, abs=0.06)
    assert (posterior.draws("z") == 1).all()


def test_an_improper_prior_has_a_posterior_but_no_evidence():
    def flat():
        ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Flat()), 1), np.array([499.0, 501]))

    posterior = ppl.infer(flat, engine=SMALL, seed=0)
    assert posterior.mean("mu") == pytest.approx(500, abs=0.07)
    assert posterior.sd("mu") == pytest.approx(0.5**0.5, rel=0.07)
    with pytest.raises(ppl.ModelError, match="'mu' is improper"):
        _ = posterior.log_evidence


def test_overflow_under_a_wide_prior_counts_as_zero():
    def counts():
        ppl.observe("y", dist.Poisson(jnp.exp(ppl.sample("a", dist.Normal(0, 1000)))), 20)

    posterior = ppl.infer(counts, engine=SMALL, seed=0)
    assert_evidence(posterior, stats.norm.logpdf(3, 0, 1000) - np.log(20), 0.02)


def bounded(y, shift):
    x = ppl.sample("x", dist.Uniform(0, 1))
    ppl.observe("y", dist.Uniform(x - 0.1, x + 0.1), y)
    ppl.factor("bonus", jnp.log(x + shift))


def test_zero_and_nan_weights_name_the_step_and_site():
    with pytest.raises(ppl.ImpossibleEvidence, match=r"Every weight is zero at the first step.*'y'"):
        ppl.infer(bounded, {"y": 5.0, "shift": 1.0}, engine=SMALL, seed=0)
    with pytest.raises(ppl.ModelError, match=r"NaN at the first step.*'bonus'"):
        ppl.infer(bounded, {"y": 0.5, "shift": -0.5}, engine=SMALL, seed=0)


@pytest.mark.parametrize("settings", [{"particles": 1}, {"replicates": 1}, {"target_ess": 1}, {"guide": 3}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ppl.ModelError, match=next(iter(settings))):
        ppl.SMC(**settings)


def test_a_count_that_starts_above_zero():
    def model():
        ppl.observe("y", dist.Normal(ppl.sample("n", dist.Truncated(dist.Poisson(2.0), low=3)), 2.0), 4.0)

    n = np.arange(3, 40)
    joint = stats.poisson(2).pmf(n) / stats.poisson(2).sf(2) * stats.norm(n, 2).pdf(4)
    posterior = ppl.infer(model, engine=ppl.SMC(), seed=0)
    checks = posterior.diagnostics
    assert abs(posterior.mean("n") - n @ joint / joint.sum()) < 4 * posterior.sd("n") / np.sqrt(checks.ess)
    assert abs(posterior.log_evidence - np.log(joint.sum())) < 4 * checks.log_evidence_error
