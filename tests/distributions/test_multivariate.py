"""Families of vectors and matrices, and the factorisations under them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from ppl import dist
from ppl.distributions.linalg import cholesky, solve_lower, whiten

DRAWS = 4000
LOC = np.array([1.0, -2.0, 0.5])
COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.7]])
TRIL, PRECISION = np.linalg.cholesky(COV), np.linalg.inv(COV)
NORMAL, WISHART = stats.multivariate_normal(LOC, COV), stats.wishart(4.5, COV)
PROBS = np.array([0.2, 0.0, 0.3, 0.5])


def wishart_density(x):
    return WISHART.logpdf(np.moveaxis(x, 0, -1))


# name: (ours, log density, mean, variance)
FAMILIES = {
    "covariance": (dist.MultivariateNormal(LOC, COV), NORMAL.logpdf, LOC, np.diag(COV)),
    "precision": (dist.MultivariateNormal(LOC, precision_matrix=PRECISION), NORMAL.logpdf, LOC, np.diag(COV)),
    "t": (
        dist.MultivariateStudentT(9, LOC, TRIL),
        stats.multivariate_t(LOC, COV, 9).logpdf,
        LOC,
        np.diag(COV) * 9 / 7,
    ),
    "Wishart": (dist.Wishart(4.5, rate_matrix=PRECISION), wishart_density, WISHART.mean(), WISHART.var()),
    "Dirichlet": (
        dist.Dirichlet([0.5, 2, 3]),
        lambda x: stats.dirichlet.logpdf(x.T, [0.5, 2, 3]),
        stats.dirichlet.mean([0.5, 2, 3]),
        stats.dirichlet.var([0.5, 2, 3]),
    ),
    "Multinomial": (
        dist.Multinomial(9, PROBS),
        stats.multinomial(9, PROBS).logpmf,
        9 * PROBS,
        9 * PROBS * (1 - PROBS),
    ),
}


def assert_mean(draws, expected):
    assert np.all(np.abs(draws.mean(0) - expected) <= 4 * draws.std(0) / np.sqrt(len(draws)) + 1e-12)


def describe(family):
    draws = family.sample(jax.random.key(0), (DRAWS,))
    return draws, family.log_prob(draws[:20]), family.mean, family.variance


@pytest.mark.parametrize("name", FAMILIES)
def test_family_agrees_with_scipy(name, run):
    family, density, *expected = FAMILIES[name]
    draws, log_probs, mean, variance = run(describe, family)
    assert draws.shape == (DRAWS, *family.event_shape) and family.support.check(draws).all()
    assert_allclose(log_probs, density(draws[:20]), rtol=1e-10)
    assert_allclose([mean, variance], expected, rtol=1e-10)
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, variance)
    if family.support is dist.constraints.real_vector:
        assert_mean((draws - mean)[:, 0] * (draws - mean)[:, 1], COV[0, 1] * variance[0] / COV[0, 0])


def test_lkj_correlations_are_beta_and_the_density_is_normalised(run):
    eta, family = 1.7, dist.LKJCholesky(3, 1.7)
    factors, log_probs, mean, variance = run(describe, family)
    correlations = factors @ factors.mT
    marginal = stats.beta(eta + 0.5, eta + 0.5, -1, 2)
    assert stats.ks_1samp(correlations[:, [1, 2, 2], [0, 0, 1]], marginal.cdf).pvalue.min() > 1e-3
    assert_mean(factors, mean)
    assert_mean((factors - mean) ** 2, variance)

    # The second row is a point of a segment and the third of a disc.
    segment = integrate.quad(lambda r: (1 - r * r) ** (eta - 0.5), -1, 1)[0]
    disc = integrate.quad(lambda r: 2 * np.pi * r * (1 - r * r) ** (eta - 1), 0, 1)[0]
    density = np.linalg.det(correlations[:20]) ** (eta - 1) * factors[:20, 1, 1] / (segment * disc)
    assert_allclose(log_probs, np.log(density), rtol=1e-7)


@pytest.mark.parametrize("size", [1, 4, 33])
def test_factorisations_and_their_gradients_match_lapack(size, run):
    random = np.random.default_rng(size)
    root, right = random.normal(size=(2, size, size + 2)), random.normal(size=(size, 3))

    def score(factorise, solve):
        def total(matrix, right):
            lower = factorise(matrix)
            return jnp.sin(solve(lower, right, False)).sum() + (solve(lower, right, True) ** 2).sum()

        return run(jax.value_and_grad(total, (0, 1)), root @ root.mT, right)

    def lapack(lower, right, transpose):
        return jax.scipy.linalg.solve_triangular(
            lower, jnp.stack([right] * 2), trans=int(transpose), lower=True
        )

    pairs = jax.tree.leaves(score(cholesky, solve_lower)), jax.tree.leaves(score(jnp.linalg.cholesky, lapack))
    for ours, theirs in zip(*pairs, strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)


def test_a_matrix_that_is_not_positive_definite_gives_nan(run):
    matrices = np.array([[[1.0, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 0], [0, 1]]])
    assert np.isnan(run(cholesky, matrices)).any((1, 2)).tolist() == [True, True, False]


def test_factors_and_vectors_broadcast(run):
    lower = TRIL * np.array([1.0, 2.0])[:, None, None, None]
    vectors = np.random.default_rng(0).normal(size=(4, 1, 5, 3))
    assert_allclose(run(whiten, lower, vectors), np.linalg.solve(lower, vectors[..., None])[..., 0])


def test_a_small_gaussian_gradient_calls_no_lapack():
    gradient = jax.grad(lambda cov: dist.MultivariateNormal(0, cov).log_prob(np.ones((10, 3))).sum())
    assert "custom_call" not in jax.jit(gradient).lower(COV).as_text()
