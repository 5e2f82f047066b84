import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ppl.program import gradients
from ppl.program.evaluation import evaluate, lifted
from ppl.program.gradients import stage_gradient

X = np.array([0.5, -1.0])


def value_and_gradient(function):
    return np.hstack(evaluate(stage_gradient(function, X), [X]))


def test_new_data_is_differentiated_once_and_gets_its_own_gradient():
    def series(data, rate):
        def step(total, row):
            return lifted(np.asarray(rate)) * total + jnp.logaddexp(row * total[::-1], data[:2]), None

        return lambda x: jax.lax.scan(step, x, data)[0].sum()

    misses = gradients._known.cache_info().misses
    for function in series(np.arange(3.0), 0.5), series(np.array([2.0, -1, 0.25]), 0.7):
        np.testing.assert_allclose(value_and_gradient(function), np.hstack(jax.value_and_grad(function)(X)))
    assert gradients._known.cache_info().misses == misses + 1


def by_rule(slope):
    function = jax.custom_jvp(jnp.tanh)
    function.defjvp(lambda primals, tangents: (jnp.tanh(*primals), slope * tangents[0]))
    return function


def by_rules(slope):
    function = jax.custom_jvp(jnp.tanh)
    function.defjvps(lambda tangent, *_: slope * tangent)
    return function


def by_gradient(slope):
    return jax.custom_gradient(lambda x: (jnp.tanh(x), lambda cotangent: slope * cotangent))


@pytest.mark.parametrize("with_slope", [by_rule, by_rules, by_gradient])
def test_a_users_own_derivative_is_never_taken_for_another(with_slope):
    for slope in 2.0, 3.0:
        same = with_slope(slope)
        np.testing.assert_allclose(value_and_gradient(lambda x, same=same: same(x).sum())[1:], slope)
