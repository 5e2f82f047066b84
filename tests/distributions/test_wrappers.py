"""Distributions made from other distributions."""

import jax
import numpy as np
import pytest
from numpy import inf, log
from numpy.testing import assert_allclose
from scipy import stats

from ppl import dist
from ppl.distributions import transforms as t

KEY = jax.random.key(0)


def test_expanded_draws_are_independent_and_keep_their_parameters(run):
    loc = np.array([[0.0], [10.0], [20.0]])
    family = dist.Normal(loc).expand((2, 3, 4))
    draws, density = run(lambda d: (d.sample(KEY, (1000,)), d.log_prob(0.0)), family)
    noise = (draws - loc).reshape(1000, -1)
    assert np.abs(noise.T @ noise / 1000 - np.eye(24)).max() < 4 * np.sqrt(2 / 1000)
    assert_allclose(density, np.broadcast_to(stats.norm.logpdf(0, loc), (2, 3, 4)))


@pytest.mark.parametrize(
    ("family", "value", "expected"),
    [
        (dist.Truncated(dist.StudentT(3, 1, 2), low=1), 2.0, stats.t(3, 1, 2).logpdf(2) + log(2)),
        (dist.Truncated(dist.Normal(0, 2), high=0), -1.0, stats.halfnorm(0, 2).logpdf(1)),
        (dist.Truncated(dist.Normal(0, 1), 0, 2), 1.0, stats.truncnorm(0, 2).logpdf(1)),
        (dist.Truncated(dist.Normal(1, 1), low=0), 1.0, stats.truncnorm(-1, inf, 1).logpdf(1)),
        (dist.Truncated(dist.Gumbel(), low=0), 1.0, stats.gumbel_r.logpdf(1) - stats.gumbel_r.logsf(0)),
    ],
)
def test_only_a_symmetric_family_cut_at_its_centre_is_simplified_to_a_half(run, family, value, expected):
    assert_allclose(run(lambda d: d.log_prob(value), family.simplified()), expected)


def test_to_event_sums_the_last_axes(run):
    family = dist.Exponential([1, 2]).expand((3, 2)).to_event(1)
    assert (family.batch_shape, family.event_shape, family.support.event_dim) == ((3,), (2,), 1)
    assert_allclose(run(family.log_prob, np.array([[1, 1], [0, 2], [-1, 0]])), [log(2) - 3, log(2) - 4, -inf])


def test_censoring_row_by_row_gives_the_survival_likelihood(run):
    times, limits = np.array([1.0, 2.0, 3.0]), np.array([inf, 2.0, 5.0])
    score = jax.value_and_grad(
        lambda rate: dist.Censored(dist.Exponential(rate), high=limits).log_prob(times).sum()
    )
    assert_allclose(run(score, 0.5), [2 * log(0.5) - 3, 2 / 0.5 - 6])


def test_censored_normal_piles_mass_on_its_bound(run):
    family = dist.Censored(dist.Normal(), low=0)
    density, cdf, mean, variance, draws = run(
        lambda d: (d.log_prob([0, 1]), d.cdf([-1, 0]), d.mean, d.variance, d.sample(KEY, (2000,))), family
    )
    assert_allclose(density, [log(0.5), stats.norm.logpdf(1)])
    assert_allclose(cdf, [0, 0.5])
    assert_allclose([mean, variance], [stats.norm.pdf(0), 0.5 - 1 / (2 * np.pi)])
    assert stats.binomtest(int((draws == 0).sum()), 2000).pvalue > 1e-3


def test_a_point_mass_is_not_added_to_a_density(run):
    hurdle = dist.ZeroInflated(dist.Exponential(2), gate_logits=log(0.3 / 0.7))
    spike = dist.Mixture([0.3, 0.7], [dist.Delta(0.0), dist.Exponential(2)])
    cut = dist.Truncated(spike, low=0)
    densities = run(lambda: [family.log_prob([0, 1]) for family in (hurdle, spike, cut)])
    assert_allclose(densities, [[log(0.3), log(1.4) - 2]] * 3)
    assert not any(d.has_density for d in (hurdle, spike.expand(2), cut, dist.Censored(dist.Normal(), 0)))
    assert dist.ZeroInflated(dist.Poisson(2), 0.3).has_density


def test_mixture_of_vectors_with_weights_for_each_row(run):
    weights, means = np.array([[1.0, 0.0], [0.25, 0.75]]), np.array([[0.0, 0.0, 0.0], [9.0, 9.0, 9.0]])
    family = dist.Mixture(weights, dist.Normal(means).to_event(1))
    density, mean, draws = run(
        lambda d: (d.log_prob(np.full(3, 4.4)), d.mean, d.sample(KEY, (2000,))), family
    )
    assert_allclose(density, log(weights @ stats.norm.pdf(4.4, means).prod(-1)))
    assert_allclose(mean, weights @ means)
    assert_allclose((draws > 4.5).all(-1).mean(0), [0, 0.75], atol=0.04)


@pytest.mark.parametrize(
    ("family", "bounds"),
    [
        (dist.Truncated(dist.Poisson(3), high=7), (0, 7)),
        (dist.Truncated(dist.Poisson(3), 0.5, inf), (1, inf)),
        (dist.Truncated(dist.Beta(1, 1), -1, 0.5), (0, 0.5)),
        (dist.Mixture([0.5, 0.5], dist.Uniform([0, 2], [1, 5])), (0, 5)),
        (dist.Mixture([0.5, 0.5], [dist.Bernoulli(0.5), dist.Binomial(4, 0.5)]), (0, 4)),
        (dist.ZeroInflated(dist.Pareto(2, 1), 0.1), (0, inf)),
        (dist.Transformed(dist.Exponential(), t.Affine(3, -2)), (-inf, 3)),
        (dist.Transformed(dist.Normal(), [t.Sigmoid(), t.Affine(1, 2)]), (1, 3)),
    ],
    ids=repr,
)
def test_support_follows_from_the_parts(family, bounds):
    assert family.support.bounds == bounds
    assert family.support.is_finite == (family.support.is_discrete and bounds[1] < inf)


def test_transformed_vectors(run):
    ordered = dist.Transformed(dist.Normal().expand(2), t.Ordered())
    shifted = dist.Transformed(dist.Normal(), t.Affine([0, 5]))
    density, draws = run(lambda: (ordered.log_prob([[1, 3], [3, 1]]), shifted.sample(KEY, (1000,))))
    assert_allclose(density, [stats.norm.logpdf(1) + stats.lognorm.logpdf(2, 1), -inf])
    assert abs(np.corrcoef(draws.T)[0, 1]) < 4 / np.sqrt(1000)


def test_a_moment_that_does_not_exist_is_not_a_number(run):
    assert np.isnan(run(lambda: dist.Truncated(dist.Cauchy(), low=0).mean))
