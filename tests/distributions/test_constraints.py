"""Membership of constraints, and their bijections by round trip and by the Jacobian from autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

from ppl import ModelError, dist
from ppl import constraints as c
from ppl.distributions import transforms as t

# name: (constraint, shape of a value, the entries that are free)
SETS = {
    "real": (c.real, (), ...),
    "positive": (c.positive, (), ...),
    "greater_than": (c.greater_than(-2), (), ...),
    "less_than": (c.less_than(3), (), ...),
    "interval": (c.interval(-1, 4), (), ...),
    "some ends infinite": (c.independent(c.interval([0, -inf, 1, -inf], [2, 3, inf, inf]), 1), (4,), ...),
    "simplex": (c.simplex, (4,), slice(-1)),
    "ordered": (c.ordered_vector, (3,), ...),
    "positive ordered": (c.positive_ordered_vector, (3,), ...),
    "lower_cholesky": (c.lower_cholesky, (3, 3), np.tril_indices(3)),
    "positive_definite": (c.positive_definite, (3, 3), np.tril_indices(3)),
    "corr_cholesky": (c.corr_cholesky, (4, 4), np.tril_indices(4, -1)),
    "corr_matrix": (c.corr_matrix, (4, 4), np.tril_indices(4, -1)),
    "image": (
        dist.Transformed(dist.HalfNormal([1, 1, 1]), [t.Ordered(), t.Affine(1, -2)]).support,
        (3,),
        ...,
    ),
}


@pytest.mark.parametrize("name", SETS)
def test_bijection_is_onto_and_knows_its_jacobian(name, run):
    constraint, shape, free = SETS[name]
    onto = constraint.bijection()
    x = np.random.default_rng(0).normal(size=onto.inverse_shape((5, *shape)))

    def traced(constraint, x):
        onto = constraint.bijection()
        jacobians = jax.vmap(jax.jacrev(lambda one: jnp.ravel(onto(one)[free])))(x)
        return onto(x), onto.inverse(onto(x)), onto.log_det_jacobian(x), constraint.check(onto(x)), jacobians

    y, back, log_det, inside, jacobians = run(traced, constraint, x)
    expected = np.linalg.slogdet(jacobians.reshape(5, x[0].size, -1))[1]
    assert y.shape == (5, *shape) == onto.forward_shape(x.shape)
    assert inside.shape == (5,) and inside.all() and constraint.check(y).all()
    assert_allclose(onto(x), y, atol=1e-14)
    assert_allclose([back, onto.inverse(y)], [x, x], atol=1e-9)
    assert_allclose([log_det, onto.log_det_jacobian(x)], [expected, expected], atol=1e-10)


def test_angles_live_in_a_plane_where_the_density_is_smooth_and_normalised(run):
    onto, axis = c.circular.bijection(), np.linspace(-3, 3, 300)
    plane = np.stack(np.meshgrid(axis, axis), axis=-1)
    density = np.exp(run(dist.VonMises(np.pi, 4).log_prob, onto(plane)) + onto.log_det_jacobian(plane))
    assert density.sum() * (axis[1] - axis[0]) ** 2 == pytest.approx(1, abs=1e-8)
    assert_allclose(onto(onto.inverse(axis)), axis)


@pytest.mark.parametrize(
    ("constraint", "members", "others"),
    [
        (c.real, [0, -1e300], [inf, -inf, nan]),
        (c.positive, [1e-300], [0, inf, nan]),
        (c.nonnegative, [0], [-1e-300, inf]),
        (c.unit_interval, [0, 1], [1.1, nan]),
        (c.extended_real, [inf, -inf], [nan]),
        (c.boolean, [True, False], [2, 0.5]),
        (c.nonnegative_integer, [0, 3.0], [-1, 1.5, inf, nan]),
        (c.simplex, [[0, 1], [0.3, 0.7000001]], [[0.3, 0.71], [-1, 2]]),
        (c.log_weights, [[-inf, 3]], [[-inf, -inf], [inf, 0], [nan, 0]]),
        (c.ordered_vector, [[-1, 2]], [[1, 1], [2, 1]]),
        (c.positive_ordered_vector, [[1, 2]], [[0, 1]]),
        (c.lower_cholesky, [[[1, 0], [5, 1]]], [[[1, 1], [0, 1]], [[1, 0], [0, 0]]]),
        (c.corr_cholesky, [[[1, 0], [0.6, 0.8]]], [[[1, 0], [1, 1]]]),
        (
            c.positive_definite,
            [[[1e20, 0.5], [0.5, 1e-20]]],
            [[[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[nan, 0], [0, 1]]],
        ),
    ],
    ids=str,
)
def test_membership_is_decided_in_numpy(constraint, members, others):
    inside = constraint.check(members)
    assert isinstance(inside, np.ndarray) and inside.all()
    assert not constraint.check(others).any()


def test_bounds_may_depend_on_other_values(run):
    def place(high):
        flat = jax.tree.map(lambda leaf: leaf, dist.Flat(c.interval(0, high)))
        return flat.support.bijection()(0.0) + flat.log_prob(1.0)

    assert_allclose(run(jax.value_and_grad(place), 3.0), [1.5, 0.5])


def test_sets_describe_themselves():
    assert str(c.nonnegative_integer) == "the non-negative integers"
    assert str(c.interval(1, 2.5)) == "the interval [1, 2.5]"
    assert str(c.interval(0, inf)) == "the non-negative numbers"
    assert c.independent(c.integer_interval(1, 3), 1).bounds == (1, 3)
    assert c.independent(c.boolean, 1).is_finite and not c.nonnegative_integer.is_finite
    assert c.simplex.bounds is None
    with pytest.raises(ModelError, match="integers from 0 to 1"):
        c.boolean.bijection()
