"""Sizes on either side of those at which kernels pad, split or change their products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

from ppl import dist
from ppl.distributions.sequential import em

pytestmark = pytest.mark.usefixtures("quick_compiles")


def covariance(rng, size):
    factor = rng.normal(size=(size, 2 * size))
    return factor @ factor.T / size


def mixture(emission):
    """A chain that forgets its state, so that each step's weights have a closed form."""
    states = emission.batch_shape[0]
    return dist.HiddenMarkov(np.full(states, 1 / states), np.full((states, states), 1 / states), emission)


def one_step(model, y, **options):
    return model.fit(y, fixed=["initial", "transition"], max_iterations=1, tolerance=None, **options)


@pytest.mark.parametrize(("states", "size", "steps"), [(2, 3, 129), (3, 12, 300), (2, 19, 640), (2, 70, 900)])
def test_a_step_of_em_gives_the_weighted_means_and_covariances(states, size, steps):
    rng = np.random.default_rng(size)
    means, cov = rng.normal(size=(states, size)) / size, covariance(rng, size)
    covs = cov + 0.01 * np.stack([covariance(rng, size) for _ in range(states)])
    y = rng.multivariate_normal(np.zeros(size), cov, steps)
    table = np.stack([stats.multivariate_normal(*own).logpdf(y) for own in zip(means, covs, strict=True)])
    fitted = one_step(mixture(dist.MultivariateNormal(means, covs)), y)
    assert_allclose(fitted.report.log_likelihoods[0], special.logsumexp(table, 0, 1 / states).sum())
    for state, weights in enumerate(special.softmax(table, 0)):
        assert_allclose(fitted.emission.loc[state], np.average(y, 0, weights), atol=1e-10)
        expected = np.cov(y.T, aweights=weights, ddof=0)
        assert_allclose(fitted.emission.covariance_matrix[state], expected, atol=1e-10)


def test_a_covariance_keeps_its_digits_from_a_distant_start():
    y = 1e8 + np.random.default_rng(0).normal(size=(200, 5))
    fitted = one_step(mixture(dist.MultivariateNormal(np.zeros((1, 5)), 1e16 * np.eye(5))), y)
    assert_allclose(fitted.emission.covariance_matrix[0], np.cov((y - 1e8).T, ddof=0), atol=1e-12)


def test_a_covariance_is_lifted_to_the_floor_only_where_it_is_below():
    y = np.random.default_rng(0).normal(size=(200, 3)) @ [[1, 1, 0], [0, 0.01, 0], [0, 1, 2]]
    start = mixture(dist.MultivariateNormal(np.zeros((1, 3)), np.eye(3)))
    fitted = one_step(start, y, min_variance=0.1)
    expected = np.maximum(np.linalg.eigvalsh(np.cov(y.T, ddof=0)), 0.1)
    assert_allclose(np.linalg.eigvalsh(fitted.emission.covariance_matrix[0]), expected)
    assert fitted.report.floored == (0,)


def test_a_gap_that_appears_in_the_same_array_is_noticed():
    y = np.random.default_rng(0).normal(size=(130, 5))
    model = mixture(dist.MultivariateNormal(np.zeros((2, 5)), np.eye(5)))
    assert_allclose(model.log_prob(y), stats.norm.logpdf(y).sum())
    y[129, 2] = np.nan
    assert_allclose(model.log_prob(y), np.nansum(stats.norm.logpdf(y)))


@pytest.mark.parametrize("iterations", [15, 16, 17])
def test_a_fit_of_any_length_ends_on_the_estimate_that_it_reports(iterations):
    y = np.random.default_rng(0).normal(size=100)
    fitted = mixture(dist.Normal([-1.0, 0.5], 1.0)).fit(y, max_iterations=iterations, tolerance=None)
    assert fitted.report.iterations == iterations
    assert_allclose(fitted.log_prob(y), fitted.report.log_likelihood, rtol=1e-12)


@pytest.mark.parametrize("size", [13, 35, 38])
def test_moments_at_sizes_between_the_fast_ones_are_those_of_the_joint_normal(size):
    rng, steps = np.random.default_rng(size), 4
    mean, offset, transition = *rng.normal(size=(2, size)), rng.normal(size=(size, size)) / size**0.5
    start, noise, emission = covariance(rng, size), covariance(rng, size), rng.normal(size=(steps, 2, size))
    y = rng.normal(size=(steps, 2))
    model = dist.LinearGaussian(mean, start, transition, noise, emission, np.eye(2), transition_offset=offset)

    paths = np.linalg.inv(np.eye(steps * size) - np.kron(np.eye(steps, k=-1), transition))
    prior_mean = paths @ np.concatenate([mean, *[offset] * (steps - 1)])
    prior = paths @ linalg.block_diag(start, *[noise] * (steps - 1)) @ paths.T
    seeing = linalg.block_diag(*emission)
    outputs = stats.multivariate_normal(seeing @ prior_mean, seeing @ prior @ seeing.T + np.eye(y.size))
    gain = np.linalg.solve(outputs.cov, seeing @ prior).T
    covs = np.einsum("titj->tij", (prior - gain @ seeing @ prior).reshape(steps, size, steps, size))

    smoothed, filtered = model.smooth(y), model.filter(y)
    assert_allclose(smoothed.mean.ravel(), prior_mean + gain @ (y.ravel() - outputs.mean), atol=1e-9)
    assert_allclose(smoothed.cov, covs, atol=1e-9)
    assert_allclose(filtered.cov[-1], covs[-1], atol=1e-9)
    assert_allclose([smoothed.log_likelihood, filtered.log_likelihood], outputs.logpdf(y.ravel()))


@pytest.mark.parametrize("at_once", [1, 2, 16])
def test_a_floor_that_is_met_late_holds_however_iterations_are_grouped(at_once, monkeypatch):
    monkeypatch.setattr(em, "_WORK_AT_ONCE", 256 * (at_once - 1))  # two states, padded to 128 steps
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(size=(60, 2)) * [1, 0.01], rng.normal(2, 1, size=(60, 2))])
    start = mixture(dist.MultivariateNormal([[0.0, 0.0], [1.0, 1.0]], np.tile(2 * np.eye(2), (2, 1, 1))))
    fitted, expected = start.fit(y, min_variance=0.01, max_iterations=12, tolerance=None), start
    floored = []
    for _ in range(12):
        expected = expected.fit(y, min_variance=0.01, max_iterations=1, tolerance=None)
        floored.append(expected.report.floored)
    assert (floored[1], floored[-1], fitted.report.floored) == ((), (0,), (0,))
    assert_allclose(np.linalg.eigvalsh(fitted.emission.covariance_matrix).min(), 0.01)
    assert_allclose(fitted.emission.covariance_matrix, expected.emission.covariance_matrix)
