import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import stats

import ppl
from ppl import dist
from ppl.program import read_program
from ppl.program.compilation import run_once, work
from ppl.program.evaluation import stage
from ppl.program.folding import fold
from ppl.program.lean import evaluate_leanly

generator = np.random.default_rng(0)
X, GROUPS = generator.normal(size=(150, 3)), generator.integers(3, size=150)
POINT = generator.normal(size=3)


def recurrence(b, reverse=False):
    shocks = b[0] * X[:, 0]

    def step(carry, inputs):
        (level, last, _), (position, row) = carry, inputs
        shock = lax.dynamic_index_in_dim(shocks, position, keepdims=False, allow_negative_indices=False)
        level = jnp.tanh(b[1] * level + last) + jnp.exp(shock)
        return (level, row @ b, b[2] ** 2), (jnp.sin(level), row, last, b[1])

    return lax.scan(step, (b[0], 0.0, 1.0), (jnp.arange(len(X)), X), reverse=reverse)


def lookups(b):
    stray = b.at[GROUPS + 1].get(mode="fill", fill_value=7)
    return X @ b, b[GROUPS], jnp.outer(b, b)[GROUPS, 2 - GROUPS], stray, X @ jnp.outer(b, jnp.sin(b))


def functions(b):
    whole = jnp.floor(jnp.power(np.arange(1.0, 151), 1.0 * GROUPS))
    return (
        np.exp(X[:, 0]) ** b[1],
        b[0] * whole / 1e4,
        b[1] ** jnp.sqrt(4.0),
        jax.scipy.special.gammaln(20 * b[2] * X[:, 2]),
    )


def gradient_block(function, leanly):
    block = stage(function, POINT, lift=True).block

    def total(b):
        arrays = evaluate_leanly(block, {block.inputs[0]: b}, {}) if leanly else jax.tree.leaves(function(b))
        return sum(
            jnp.vdot(np.cos(np.arange(each.size)), jnp.ravel(each)) for each in map(jnp.asarray, arrays)
        )

    return stage(jax.value_and_grad(total), POINT).block


@pytest.mark.parametrize("function", [lambda b: (recurrence(b), recurrence(b, True)), lookups, functions])
def test_a_lean_run_has_the_same_value_and_gradient(function):
    lean, plain = (run_once(gradient_block(function, leanly), [POINT]) for leanly in (True, False))
    np.testing.assert_allclose(np.hstack(lean), np.hstack(plain), rtol=1e-12)


def test_a_power_of_data_is_an_exponential():
    block = gradient_block(lambda b: np.exp(X[:, 0]) ** b[1], True)
    assert "pow" not in {op.name for op in block.ops}


def test_an_exponent_may_be_computed_from_constants():
    block = stage(lambda x: x ** jnp.sqrt(4.0), 3.0, lift=True).block
    assert run_once(block, [3.0])[0] == pytest.approx(9)


def test_the_work_of_a_gradient_through_a_scan_is_linear_in_its_length():
    assert work(gradient_block(recurrence, True)) < 150 * len(X) < work(gradient_block(recurrence, False))


def test_a_truncated_density_of_constants_leaves_nothing_to_compile():
    block = stage(
        lambda: dist.Truncated(dist.StudentT(3.0, 1.0, 2.0), low=0.0).log_prob(2.5), lift=True
    ).block
    base = stats.t(3, 1, 2)
    assert fold(block)[1][block.outputs[0]] == pytest.approx(base.logpdf(2.5) - base.logsf(0), rel=1e-12)


def test_the_gradient_in_a_covariance_is_that_through_its_factor():
    def difference(b):
        covariance = jnp.exp(b[0]) * (X[:4] @ X[:4].T) + b[1] ** 2 * np.eye(4)
        given = dist.MultivariateNormal(b[2], covariance).log_prob(X[:4, 0])
        return given - jax.scipy.stats.multivariate_normal.logpdf(X[:4, 0], jnp.full(4, b[2]), covariance)

    parts = run_once(stage(jax.value_and_grad(difference), POINT).block, [POINT])
    np.testing.assert_allclose(np.hstack(parts), 0, atol=1e-9)


def test_a_model_may_call_a_function_that_flips_the_bits_of_floats():
    def model():
        ppl.factor("term", jax.scipy.special.betaln(ppl.sample("a", dist.Exponential(1.0)), 2.0))

    assert read_program(model, {}).nodes["term"].parents == ("a",)
