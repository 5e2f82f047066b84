import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from ppl.program.affine import Degree, Degrees
from ppl.program.evaluation import stage

MATRIX = np.array([[2.0, 0, 0], [1, 1, 0], [3, 1, 4]])


def recurrence(step):
    return lambda a, b, c: lax.scan(lambda x, each: (step(x, *each), x), 0.0, (a, c))[1]


@jax.custom_jvp
def misleading(x):
    return x


misleading.defjvp(lambda primals, tangents: (primals[0], 2 * tangents[0]))

AFFINE = [
    lambda a, b, c: 2 * a - b / jnp.exp(c) + 1,
    lambda a, b, c: MATRIX @ a[::-1] + b.mean(),
    lambda a, b, c: jnp.where(c > 0, a, jnp.cumsum(b)),
    lambda a, b, c: jnp.concatenate([a, c]).at[c.argmax()].add(b[0]),
    lambda a, b, c: jax.scipy.linalg.solve_triangular(MATRIX, a[jnp.argsort(c)], lower=True),
    lambda a, b, c: lax.cond(c[0] > 0, lambda: a, lambda: b * c),
    recurrence(lambda x, a, c: c * x + a),
]
OTHER = [
    lambda a, b, c: a * b,
    lambda a, b, c: a @ a,
    lambda a, b, c: c / a,
    lambda a, b, c: jnp.abs(a),
    lambda a, b, c: jnp.where(a > 0, b, c),
    lambda a, b, c: c[a.argmax()],
    lambda a, b, c: a.astype(int),
    lambda a, b, c: lax.stop_gradient(a),
    lambda a, b, c: misleading(a),
    lambda a, b, c: lax.cond(a[0] > 0, lambda: c, lambda: -c),
    lambda a, b, c: lax.while_loop(lambda x: x[0] < a[0], lambda x: x + 1, c),
    recurrence(lambda x, a, c: a * x + a),
]


def degree(function):
    """In the first two arguments together."""
    block = stage(function, *np.ones((3, 3))).block
    return Degrees(block, block.inputs[:2])(*block.outputs)


@pytest.mark.parametrize("function", AFFINE)
def test_affine_functions_are_proved_so(function):
    assert degree(function) is Degree.AFFINE


@pytest.mark.parametrize("function", OTHER)
def test_nothing_else_is(function):
    assert degree(function) is Degree.OTHER


def test_a_carry_that_reads_no_variable_is_free():
    def counted(a, b, c):
        return lax.scan(lambda carry, a: ((carry[0] + a, carry[1] ** 2), None), (0.0, c[0]), a)[0][1]

    assert degree(counted) is Degree.FREE
