import jax
import numpy as np
import pytest

from ppl.sequences.linalg import cholesky, product, root_and_inverse, solve_lower, tiling
from ppl.sequences.sandwich import sandwich

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.mark.parametrize("size", [1, 3, 7, 33])
def test_factors_and_solutions_match_lapack_over_broadcast_batches(size):
    rng = np.random.default_rng(size)
    factors, right = rng.normal(size=(2, 1, size, size + 3)), rng.normal(size=(3, size, 2))
    lower = np.linalg.cholesky(factors @ factors.mT)
    np.testing.assert_allclose(jax.jit(cholesky)(factors @ factors.mT), lower, atol=1e-10)
    np.testing.assert_allclose(jax.jit(solve_lower)(lower, right), np.linalg.solve(lower, right), atol=1e-10)
    backwards = jax.jit(solve_lower, static_argnums=2)(lower, right, True)
    np.testing.assert_allclose(backwards, np.linalg.solve(lower.mT, right), atol=1e-10)


def test_an_indefinite_matrix_gives_nan():
    assert np.isnan(jax.jit(cholesky)(np.array([[1.0, 2], [2, 1]]))).any()


@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize("size", [2, 9, 33, 70, 130])
def test_products_in_rows_or_in_bands_match_numpy(size, is_tiled):
    left, right = np.random.default_rng(size).normal(size=(2, size, size + 3))
    left = left[:, :size]
    with tiling(is_tiled):
        whole, thin = jax.jit(product)(left, right), jax.jit(product)(left[:, :2], right[:2])
        flat, tall = jax.jit(product)(left[:2], right), jax.jit(product)(left, right[:, :3])
    np.testing.assert_allclose(flat, left[:2] @ right, atol=1e-10)
    np.testing.assert_allclose(tall, left @ right[:, :3], atol=1e-10)
    np.testing.assert_allclose(whole, left @ right, atol=1e-10)
    np.testing.assert_allclose(thin, left[:, :2] @ right[:2], atol=1e-10)


@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize("size", [2, 8, 9, 12, 34, 39, 67, 128, 130])
def test_a_sandwich_with_a_border_or_padding_matches_numpy_and_is_symmetric(size, is_tiled):
    outer, inner = np.random.default_rng(size).normal(size=(2, size, size))
    inner = inner + inner.T
    with tiling(is_tiled):
        found = jax.jit(lambda outer, inner: sandwich(outer, outer.T)(inner))(outer, inner)
    np.testing.assert_allclose(found, outer @ inner @ outer.T, atol=1e-9)
    assert np.array_equal(found, found.T)


@pytest.mark.parametrize("size", [1, 7, 41])
def test_one_pass_gives_a_root_and_its_inverse(size):
    factor = np.random.default_rng(size).normal(size=(size, 2 * size))
    root, inverse = jax.jit(root_and_inverse)(factor @ factor.T)
    np.testing.assert_allclose(root, np.linalg.cholesky(factor @ factor.T), atol=1e-10)
    np.testing.assert_allclose(inverse @ root, np.eye(size), atol=1e-10)
