"""Values and gradients at the ends of supports and of parameter ranges, and far in the tails."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy import inf, log
from numpy.testing import assert_allclose
from scipy import stats

from ppl import dist
from ppl.distributions.incomplete import beta_tails, gamma_tails


def test_large_counts_and_integer_parameters(run):
    def densities():
        return [
            dist.Poisson(10**8).log_prob(10**8),
            dist.Binomial(2 * 10**7, 0.5).log_prob(10**7),
            dist.Binomial(2 * 10**7, logits=0).log_prob(10**7),
            dist.Normal(1700000000, 1).log_prob(1700000001),
            dist.Poisson(4).log_prob(2),
        ]

    values = run(densities)
    assert_allclose(values[:3], [-10.12928, -8.63141, -8.63141], atol=5e-6, rtol=0)
    assert_allclose(values[3:], [-1.418938533, log(8) - 4], atol=5e-10, rtol=0)


def test_huge_shape_parameters_reach_the_limiting_family(run):
    def densities():
        return [
            dist.NegativeBinomial2(3, 1e15).log_prob(5),
            dist.StudentT(1e15).log_prob(1.5),
            dist.BetaBinomial(1e14, 3e14, 10).log_prob(4),
            dist.NegativeBinomial2(3, 1e15).log_sf(5),
        ]

    expected = [stats.poisson.logpmf(5, 3), stats.norm.logpdf(1.5), stats.binom.logpmf(4, 10, 0.25)]
    assert_allclose(run(densities), [*expected, stats.poisson.logsf(5, 3)], rtol=1e-11)


# (function, argument, value, derivative)
EDGES = [
    (lambda x: dist.Beta(1, 5).log_prob(x), 0, log(5), -4),
    (lambda x: dist.Beta(5, 1).log_prob(x), 1, log(5), 4),
    (lambda x: dist.Gamma(1, 3).log_prob(x), 0, log(3), -3),
    (lambda x: dist.Weibull(2, 1).log_prob(x), 0, -log(2), -0.5),
    (lambda x: dist.Exponential(3).log_prob(x), 0, log(3), -3),
    (lambda x: dist.Pareto(2, 3).log_prob(x), 2, log(1.5), -2),
    (lambda x: dist.Dirichlet([1, 3]).log_prob([x, 1 - x]), 0, log(3), -2),
    (lambda m: dist.NegativeBinomial2(m, 2).log_prob(0), 0, 0, -1),
    (lambda rate: dist.Poisson(rate).log_prob(0), 0, 0, -1),
    (lambda p: dist.Binomial(4, p).log_prob(4), 1, 0, 4),
    (lambda p: dist.Binomial(4, p).log_prob(0), 0, 0, -4),
    (lambda x: dist.Binomial(4, logits=x).log_prob(4), inf, 0, 0),
    (lambda x: dist.Binomial(4, logits=x).log_prob(0), -inf, 0, 0),
    (lambda p: dist.Bernoulli(p).log_prob(True), 1, 0, 1),
    (lambda p: dist.Bernoulli(p).log_prob(False), 0, 0, -1),
    (lambda x: dist.Bernoulli(logits=x).log_prob(1), inf, 0, 0),
    (lambda x: dist.Bernoulli(logits=x).log_prob(1), -800, -800, 1),
    (lambda p: dist.Geometric(p).log_prob(0), 1, 0, 1),
    (lambda p: dist.Categorical([p, 1 - p]).log_prob(1), 0, 0, -1),
    (lambda p: dist.Multinomial(3, [p, 1 - p]).log_prob([0, 3]), 0, 0, -3),
    (lambda x: dist.OrderedLogistic(x, [0, 1]).log_prob(1), 900, -900 + log(np.e - 1), -1),
    (lambda g: dist.ZeroInflated(dist.Poisson(2), g).log_prob(0), 0, -2, np.exp(2) - 1),
    (lambda m: dist.StudentT(1, m).log_sf(0), 0, log(0.5), 2 / np.pi),
    (lambda m: dist.Normal(m).log_sf(0), 0, log(0.5), np.sqrt(2 / np.pi)),
    (lambda s: dist.Truncated(dist.Normal(0, s), -inf, inf).log_prob(0), 1, -0.5 * log(2 * np.pi), -1),
    (
        lambda s: dist.Mixture([0.5, 0.5], [dist.LogNormal(0, s), dist.Laplace(0, s)]).log_prob(-2),
        1,
        -2 - log(4),
        1,
    ),
]


def test_edges_have_the_right_value_and_derivative(run):
    arguments = [float(row[1]) for row in EDGES]
    found = run(
        lambda xs: [jax.value_and_grad(row[0])(x) for row, x in zip(EDGES, xs, strict=True)], arguments
    )
    assert_allclose(found, [row[2:] for row in EDGES], atol=1e-12)


def test_curvature_is_right_where_formulas_change_branch(run):
    def densities(x):
        families = dist.Bernoulli(logits=x), dist.Binomial(4, logits=x), dist.Logistic(x)
        return [family.log_prob(0) for family in families] + [dist.Normal(x).log_sf(0)]

    assert_allclose(run(jax.hessian(densities), 0.0), [-0.25, -1, -0.5, -2 / np.pi])


def test_values_outside_the_support_have_no_density(run):
    outside = [
        (dist.Uniform(1, 3), [4, 0]),
        (dist.Exponential(2), [-1, inf]),
        (dist.Poisson(3), [1.5, -1, inf]),
        (dist.Poisson(0), [1]),
        (dist.NegativeBinomial2(0, 2), [1]),
        (dist.Categorical([0.2, 0.8]), [2, -1, 0.5]),
        (dist.Bernoulli(logits=inf), [0, 2, 0.5]),
        (dist.Binomial(3, 1), [2, 4]),
        (dist.Gamma(2), [0, -1, inf]),
        (dist.Weibull(1, 2), [0, -1, inf]),
        (dist.LogNormal(), [0, -1, inf]),
        (dist.Gumbel(), [-inf, inf]),
        (dist.VonMises(0, 1), [4]),
        (dist.Dirichlet([1, 1]), [[0.5, 0.6], [-1, 2]]),
        (dist.Multinomial(2, [0.5, 0.5]), [[1, 2], [3, -1], [0.5, 1.5]]),
        (dist.Censored(dist.Normal(), high=1), [1.5]),
        (dist.Transformed(dist.Exponential(), dist.transforms.Sigmoid()), [0.4, 1, 2]),
        (dist.Delta(2.0), [2.5]),
    ]
    assert np.all(np.concatenate(run(lambda: [d.log_prob(values) for d, values in outside])) == -inf)


def test_invalid_parameters_never_give_a_finite_density(run):
    invalid = [
        dist.Normal(0, -1),
        dist.Gamma(-0.5),
        dist.Beta(-0.5, 2),
        dist.Poisson(-1),
        dist.Bernoulli(1.2),
        dist.Binomial(1, 1.2),
        dist.NegativeBinomial2(-0.1, 2),
        dist.VonMises(0, -1),
        dist.Mixture([1.5, -0.5], dist.Normal([0, 1])),
        dist.Truncated(dist.Normal(), 2, 0),
    ]
    assert not np.isfinite(run(lambda: [d.log_prob([0, 1]) for d in invalid])).any()


def test_a_mixture_weight_of_zero_keeps_its_derivative(run):
    def density(w, first, second):
        listed = dist.Mixture([w, 1 - w], [dist.Normal(first), dist.Normal(second)])
        return jnp.stack(
            [listed.log_prob(0.5), dist.Mixture([w, 1 - w], dist.Normal([first, second])).log_prob(0.5)]
        )

    values, slopes = run(lambda *x: (density(*x), jax.jacrev(density, (0, 1, 2))(*x)), 0.0, 0.0, 2.0)
    assert_allclose(values, -2.043938533, atol=5e-10)
    assert_allclose(np.transpose(slopes), [[np.e - 1, 0, -1.5]] * 2, rtol=1e-14)


def test_truncation_far_in_a_tail(run):
    upper, lower = dist.Truncated(dist.Normal(), low=40), dist.Truncated(dist.Normal(), high=-40)
    densities, draws, mean, variance = run(
        lambda: (
            [upper.log_prob(40.5), lower.log_prob(-40.5)],
            upper.sample(jax.random.key(0), (10_000,)),
            upper.mean,
            upper.variance,
        )
    )
    assert_allclose(densities, -16.43549652, atol=5e-9, rtol=0)
    assert np.isfinite(draws).all() and draws.min() >= 40
    assert draws.mean() == pytest.approx(40.02497, abs=0.001)
    assert_allclose([mean, np.sqrt(variance)], [40.02497, 0.02495], atol=5e-6, rtol=0)


def test_truncating_a_count_far_in_its_tail(run):
    family, counts = dist.Truncated(dist.Poisson(2), low=300), np.arange(300, 320)
    density, draws = run(lambda: (family.log_prob(counts), family.sample(jax.random.key(0), (2000,))))
    weights = np.exp(stats.poisson.logpmf(counts, 2) - stats.poisson.logpmf(300, 2))
    assert_allclose(density, log(weights / weights.sum()), atol=1e-10)
    assert draws.min() == 300
    assert stats.binomtest(int((draws > 300).sum()), 2000, 1 - 1 / weights.sum()).pvalue > 1e-3


def regularised_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


# (family, point, whether the tail is the lower one, its probability)
TAILS = [
    (dist.Normal(), -34.9, True, lambda x: mp.ncdf(x)),
    (dist.Normal(), 35.1, False, lambda x: mp.ncdf(-x)),
    (dist.Normal(), 1e6, False, lambda x: mp.ncdf(-x)),
    (dist.HalfNormal(), 1e-30, True, lambda x: mp.erf(x / mp.sqrt(2))),
    (dist.LogNormal(), 1e40, False, lambda x: mp.ncdf(-mp.log(x))),
    (dist.Cauchy(), -1e40, True, lambda x: mp.acot(-x) / mp.pi),
    (dist.HalfCauchy(), 1e40, False, lambda x: 2 * mp.acot(x) / mp.pi),
    (dist.Gumbel(), 900, False, lambda x: -mp.expm1(-mp.exp(-x))),
    (dist.Weibull(1, 20), 1e-20, True, lambda x: -mp.expm1(-(x**20))),
    (dist.Exponential(), 1e-30, True, lambda x: -mp.expm1(-x)),
    (dist.StudentT(30), 1e20, False, lambda x: regularised_beta(15, 0.5, 30 / (30 + x * x)) / 2),
]


def test_tails_and_quantiles_stay_accurate_where_probabilities_underflow(run):
    def both_ways():
        tails = [family.log_tails(x) for family, x, _, _ in TAILS]
        return tails, [row[0].invert_tails(*pair) for row, pair in zip(TAILS, tails, strict=True)]

    with mp.workdps(40):
        expected = [float(mp.log(tail(mp.mpf(x)))) for _, x, _, tail in TAILS]
    tails, points = run(both_ways)
    assert_allclose([pair[not row[2]] for row, pair in zip(TAILS, tails, strict=True)], expected, rtol=1e-13)
    assert_allclose(points, [row[1] for row in TAILS], rtol=1e-11)


GAMMA_POINTS = [(0.01, 1e-9), (0.01, 0.92), (1, 1), (3, 2000), (3, 3.95), (500, 1), (2000, 2010)]
BETA_POINTS = [(0.01, 0.02, 0.3), (1, 1, 0.2), (2, 3, 0.3), (3, 2, 0.9), (900, 2, 0.01), (300, 500, 0.38)]


@pytest.mark.parametrize(
    ("ours", "theirs", "points"),
    [
        (
            gamma_tails,
            lambda a, x: (mp.gammainc(a, 0, x) / mp.gamma(a), mp.gammainc(a, x) / mp.gamma(a)),
            GAMMA_POINTS,
        ),
        (
            lambda a, b, x: beta_tails(a, b, x, 1 - x),
            lambda a, b, x: (regularised_beta(a, b, x), regularised_beta(b, a, 1 - x)),
            BETA_POINTS,
        ),
    ],
    ids=["gamma", "beta"],
)
def test_incomplete_functions_and_all_their_derivatives(ours, theirs, points, run):
    def tails(point):
        return jnp.stack(ours(*point))

    values, slopes = run(jax.vmap(lambda point: (tails(point), jax.jacrev(tails)(point))), np.array(points))
    with mp.workdps(50):
        for point, value, slope in zip(points, values, slopes, strict=True):
            start, step = np.array([mp.mpf(x) for x in point]), mp.mpf(10) ** -25
            logs = [
                np.array([mp.log(p) for p in theirs(*start + step * move)])
                for move in np.eye(len(point) + 1, len(point), -1)
            ]
            assert_allclose(value, logs[0].astype(float), rtol=1e-10, atol=1e-15)
            assert_allclose(slope.T, ((logs[1:] - logs[0]) / step).astype(float), rtol=1e-9, atol=1e-15)


def test_quantiles_found_by_bisection_are_differentiable(run):
    slope = run(jax.grad(lambda a: dist.Gamma(a).icdf(0.9)), 2.5)
    assert_allclose(slope, (stats.gamma.ppf(0.9, 2.50001) - stats.gamma.ppf(0.9, 2.49999)) / 2e-5, rtol=1e-7)


def test_discrete_quantiles_invert_the_cdf_at_its_steps(run):
    family, counts = dist.Geometric(0.3), np.arange(20)
    assert np.array_equal(run(lambda: family.icdf(family.cdf(counts))), counts)
    assert_allclose(run(lambda: family.icdf([0, 1, 1.5])), [0, inf, np.nan])
