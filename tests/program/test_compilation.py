import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.linalg import solve_triangular

from ppl.program.compilation import run_batched, run_once
from ppl.program.evaluation import stage

MATRIX = np.array([[2.0, 0.3, 0.1], [0.3, 1.5, -0.2], [0.1, -0.2, 1.0]])
FUNCTIONS = [
    lambda x, k: x * k + jnp.log(jnp.asarray(MATRIX[0]) + k) - jnp.where(jnp.asarray(k) > 1, 2.0, 3),
    lambda x, k: lax.scan(lambda c, v: ((c[0] * k + v, c[1] + 1), c[0]), (0.0, 0), x, reverse=True)[1],
    lambda x, k: lax.cond(x[0] > 0, lambda: x**k, lambda: -k * x),
    lambda x, k: x * lax.while_loop(lambda n: n < 3 * k, lambda n: n + 1, 0.0),
    lambda x, k: jax.nn.softplus(k * x) + jnp.linalg.solve(MATRIX * k, x),
    lambda x, k: jnp.linalg.cholesky(MATRIX + k * jnp.outer(x, x)) @ (MATRIX * x),
    lambda x, k: jnp.einsum("bij,kjb->bki", x[:, None, None] * MATRIX, k * x[:, None] * MATRIX[:2, None]),
    *(
        lambda x, k, lower=lower, trans=trans: solve_triangular(MATRIX * k + x, x, lower=lower, trans=trans)
        for lower in (True, False)
        for trans in (0, 1)
    ),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_compiled_code_agrees_with_jax_for_each_constant(function):
    x = np.array([0.5, 1.0, 2.0])
    for k in (0.5, 2.0):

        def with_gradient(x, k=k):
            return function(x, k), jax.grad(lambda x: function(x, k).sum())(x)

        staged = stage(lambda x, k=k: function(x, k), x, lift=True)
        both = stage(lambda x, staged=staged: (staged(x), jax.grad(lambda x: staged(x).sum())(x)), x)
        for found, expected in zip(run_once(both.block, [x]), jax.jit(with_gradient)(x), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


def test_new_constants_compile_nothing_even_inside_a_scan(compilations):
    def run(k):
        data = np.full(3, k)
        staged = stage(lambda x: lax.scan(lambda c, v: (c * k + v, None), x, data)[0], 0.0, lift=True)
        return run_once(staged.block, [1.0])[0]

    assert run(1.0) == 4
    compilations.clear()
    assert run(2.0) == 22 and not compilations


def test_rows_are_run_in_batches():
    x = np.random.default_rng(0).normal(size=(701, 100))
    block = stage(lambda row: jnp.abs(row[:, None] - row).sum(), x[0]).block
    np.testing.assert_allclose(
        run_batched(block, [x], len(x))[0], np.abs(x[..., None] - x[:, None]).sum((1, 2))
    )
