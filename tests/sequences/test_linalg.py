import jax
import numpy as np
import pytest

from ppl.sequences.linalg import cholesky, solve_lower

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
