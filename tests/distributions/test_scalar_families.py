"""Every family of scalars against SciPy: density, tails, quantiles, moments, draws and derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from ppl import dist
from ppl.distributions.transforms import Affine, Exp, Power

DRAWS = 2000
LEVELS = np.array([0.013, 0.21, 0.48, 0.77, 0.991])


def table(probs):
    return stats.rv_discrete(values=(np.arange(len(probs)), probs / np.sum(probs)))()


def continuous(pdf, cdf, low, high):
    methods = {"_pdf": lambda _, x: pdf(x), "_cdf": lambda _, x: cdf(x)}
    return type("Reference", (stats.rv_continuous,), methods)(a=low, b=high, momtype=0)()


def mixture(weight, first, second):
    return continuous(
        lambda x: weight * first.pdf(x) + (1 - weight) * second.pdf(x),
        lambda x: weight * first.cdf(x) + (1 - weight) * second.cdf(x),
        -np.inf,
        np.inf,
    )


COUNTS = np.arange(60)

# name: (parameters, ours, SciPy's)
FAMILIES = {
    "Normal": ((1.0, 2.0), dist.Normal, stats.norm),
    "HalfNormal": ((2.0,), dist.HalfNormal, lambda s: stats.halfnorm(0, s)),
    "LogNormal": ((0.3, 0.7), dist.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m))),
    "StudentT": ((4.0, 1.0, 2.0), dist.StudentT, stats.t),
    "Cauchy": ((1.0, 2.0), dist.Cauchy, stats.cauchy),
    "HalfCauchy": ((2.0,), dist.HalfCauchy, lambda s: stats.halfcauchy(0, s)),
    "Laplace": ((1.0, 2.0), dist.Laplace, stats.laplace),
    "Logistic": ((1.0, 2.0), dist.Logistic, stats.logistic),
    "Gumbel": ((1.0, 2.0), dist.Gumbel, stats.gumbel_r),
    "Uniform": ((1.0, 3.0), dist.Uniform, lambda a, b: stats.uniform(a, b - a)),
    "Exponential": ((2.0,), dist.Exponential, lambda r: stats.expon(0, 1 / r)),
    "Gamma": ((3.0, 2.0), dist.Gamma, lambda a, r: stats.gamma(a, 0, 1 / r)),
    "InverseGamma": ((3.5, 2.0), dist.InverseGamma, lambda a, r: stats.invgamma(a, 0, r)),
    "Weibull": ((2.0, 1.5), dist.Weibull, lambda s, k: stats.weibull_min(k, 0, s)),
    "Pareto": ((2.0, 3.5), dist.Pareto, lambda s, a: stats.pareto(a, 0, s)),
    "Beta": ((0.7, 3.0), dist.Beta, stats.beta),
    "Bernoulli": ((0.3,), dist.Bernoulli, stats.bernoulli),
    "Bernoulli logits": (
        (0.0,),
        lambda x: dist.Bernoulli(logits=x),
        lambda x: stats.bernoulli(special.expit(x)),
    ),
    "Binomial": ((0.3,), lambda p: dist.Binomial(50, p), lambda p: stats.binom(50, p)),
    "Binomial logits": (
        (0.0,),
        lambda x: dist.Binomial(7, logits=x),
        lambda x: stats.binom(7, special.expit(x)),
    ),
    "BetaBinomial": (
        (2.0, 3.5),
        lambda a, b: dist.BetaBinomial(a, b, 12),
        lambda a, b: stats.betabinom(12, a, b),
    ),
    "Categorical": (
        (0.2,),
        lambda p: dist.Categorical([p, 0.0, 0.3, 0.7 - p]),
        lambda p: table([p, 0, 0.3, 0.7 - p]),
    ),
    "Categorical logits": (
        (1.0,),
        lambda x: dist.Categorical(logits=[x, 2, 0]),
        lambda x: table(np.exp([x, 2, 0])),
    ),
    "DiscreteUniform": ((), lambda: dist.DiscreteUniform(-3, 5), lambda: stats.randint(-3, 6)),
    "Poisson": ((3.5,), dist.Poisson, stats.poisson),
    "NegativeBinomial2": ((14.0, 2.0), dist.NegativeBinomial2, lambda m, r: stats.nbinom(r, r / (r + m))),
    "Geometric": ((0.3,), dist.Geometric, lambda p: stats.geom(p, -1)),
    "OrderedLogistic": (
        (0.4, -1.0),
        lambda x, c: dist.OrderedLogistic(x, [c, 0.5, 2.0]),
        lambda x, c: table(np.diff(special.expit(np.array([-np.inf, c, 0.5, 2, np.inf]) - x))),
    ),
    "Truncated Normal": (
        (1.0, 2.0, 0.5),
        lambda m, s, a: dist.Truncated(dist.Normal(m, s), a, 4.0),
        lambda m, s, a: stats.truncnorm((a - m) / s, (4 - m) / s, m, s),
    ),
    "Truncated Weibull": (
        (1.5,),
        lambda k: dist.Truncated(dist.Weibull(1, k), high=2),
        lambda k: stats.truncweibull_min(k, 0, 2),
    ),
    "Truncated Geometric": (
        (0.3,),
        lambda p: dist.Truncated(dist.Geometric(p), low=2),
        lambda p: stats.geom(p, 1),
    ),
    "Censored Geometric": (
        (0.3,),
        lambda p: dist.Censored(dist.Geometric(p), 1, 4),
        lambda p: table(np.bincount(np.arange(200).clip(1, 4), stats.geom(p, -1).pmf(np.arange(200)))),
    ),
    "Mixture of a list": (
        (0.3, 2.0),
        lambda w, m: dist.Mixture([w, 1 - w], [dist.Logistic(m, 1), dist.Gumbel(0, 2)]),
        lambda w, m: mixture(w, stats.logistic(m, 1), stats.gumbel_r(0, 2)),
    ),
    "Mixture of a batch": (
        (0.3, 2.0),
        lambda x, m: dist.Mixture(dist.Categorical(logits=[x, 0]), dist.Logistic([m, -1], 1)),
        lambda x, m: mixture(special.expit(x), stats.logistic(m, 1), stats.logistic(-1, 1)),
    ),
    "ZeroInflated": (
        (0.3, 0.5),
        lambda g, p: dist.ZeroInflated(dist.Geometric(p), g),
        lambda g, p: table(g * (COUNTS == 0) + (1 - g) * stats.geom(p, -1).pmf(COUNTS)),
    ),
    "Transformed rising": (
        (0.3, 0.2),
        lambda m, s: dist.Transformed(dist.Logistic(), [Affine(m, s), Exp()]),
        lambda m, s: stats.fisk(1 / s, 0, np.exp(m)),
    ),
    "Transformed falling": (
        (-0.2,),
        lambda k: dist.Transformed(dist.Exponential(), Power(k)),
        lambda k: stats.invweibull(-1 / k),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_family_agrees_with_scipy(name, run):
    parameters, ours, theirs = FAMILIES[name]
    reference, family = theirs(*parameters), ours(*parameters)
    discrete = family.support.is_discrete
    quantiles = reference.ppf(LEVELS)
    points = np.concatenate([quantiles, [-3.5, -1, 1.5]])

    def curves(parameters):
        family = ours(*parameters)
        return jnp.stack([family.log_prob(points), *family.log_tails(points)])

    def expected_curves(parameters):
        reference = theirs(*parameters)
        density = reference.logpmf if discrete else reference.logpdf
        with np.errstate(divide="ignore"):
            return np.stack([density(points), reference.logcdf(points), reference.logsf(points)])

    def everything(family, parameters):
        values, pull_back = jax.vjp(curves, parameters)
        (slopes,) = pull_back(weights)
        return values, slopes, family.icdf(LEVELS), family.mean, family.variance, family.sample(key, (DRAWS,))

    expected = expected_curves(parameters)
    usable = expected > -30
    weights, key = usable * np.random.default_rng(0).normal(size=usable.shape), jax.random.key(0)
    values, slopes, inverses, mean, variance, draws = run(everything, family, np.array(parameters))

    assert_allclose(values[usable], expected[usable], rtol=1e-9, atol=1e-12)
    assert np.all(values[~usable] <= -30) and np.array_equal(np.isinf(values[0]), np.isinf(expected[0]))
    assert_allclose(inverses, quantiles, rtol=1e-8)
    assert_allclose([mean, variance], reference.stats("mv"), rtol=1e-6)
    for slope, step in zip(slopes, 1e-6 * np.eye(len(parameters)), strict=True):
        rise = expected_curves(parameters + step)[usable] - expected_curves(parameters - step)[usable]
        assert_allclose(slope, weights[usable] @ rise / 2e-6, rtol=1e-5, atol=1e-6)

    assert draws.dtype == (np.int64 if discrete else np.float64)
    assert family.support.check(draws).all()
    seen, counts = np.unique(draws, return_counts=True)
    assert np.abs(counts.cumsum() / DRAWS - reference.cdf(seen)).max() < 1.95 / np.sqrt(DRAWS)


def test_von_mises_agrees_with_scipy_across_the_cut(run):
    loc, kappa = np.array([0.0, 3.0, -8.0, 1.0]), np.array([0.01, 2.0, 30.0, 2000.0])
    x = np.array([-3.1, -1.7, 0.0, 0.99, 3.0])[:, None]

    def everything(d):
        return (
            d.log_prob(x),
            d.cdf(x),
            jnp.exp(d.log_sf(x)),
            d.variance,
            d.sample(jax.random.key(0), (DRAWS,)),
        )

    density, cdf, sf, variance, draws = run(everything, dist.VonMises(loc, kappa))
    reference = stats.vonmises(kappa, loc)
    assert_allclose(density, reference.logpdf(x), rtol=1e-10)
    assert_allclose([cdf, 1 - sf], [reference.cdf(x) - reference.cdf(-np.pi)] * 2, atol=1e-7)
    assert_allclose(variance, 1 - special.i1e(kappa) / special.i0e(kappa))
    levels = reference.cdf(draws) - reference.cdf(-np.pi)
    assert stats.ks_1samp(levels, stats.uniform.cdf).pvalue.min() > 1e-3


def test_poisson_draws_are_right_at_every_scale(run):
    rates = np.array([0.0, 9.9, 10.0, 37.5, 1e4, 1e8, 1e13])
    draws = run(lambda d: d.sample(jax.random.key(0), (20_000,)), dist.Poisson(rates))
    assert not draws[:, 0].any()
    scores = (draws[:, 1:] - rates[1:]) / np.sqrt(rates[1:])
    assert np.abs(scores.mean(0)).max() < 4 / np.sqrt(20_000)
    assert np.abs(scores.var(0) - 1).max() < 4 * np.sqrt(2.1 / 20_000)
    assert_allclose((draws[:, 1:4] <= 8).mean(0), stats.poisson.cdf(8, rates[1:4]), atol=2 / np.sqrt(20_000))
